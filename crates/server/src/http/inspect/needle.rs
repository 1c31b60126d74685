//! Text to look for in a body or a header, which may have been copied from a view that lays JSON out differently.

use memchr::memmem::Finder;
use regex_automata::meta::Regex;
use serde_json::Value;
use weirmq_wire::Table;

use crate::forms::json::Form;

/// A job searches under the broker's lock, and a pattern is many times slower than plain text.
const MAX_LOOSE_BODY_BYTES: usize = 1 << 20;
const MAX_LOOSE_TEXT_BYTES: usize = 4096;
const SPACE: &str = r"[ \t\r\n]*";

/// Finds text as it is, and a piece of JSON whatever its white space and its escapes.
pub(super) struct BodyNeedle {
    exact: Finder<'static>,
    loose: Option<Regex>,
}

impl BodyNeedle {
    pub(super) fn new(text: &str) -> Self {
        let may_be_json = text.contains(['"', '\n', '[', '{']) || !text.is_ascii();
        // A piece may begin inside a string or outside one.
        let readings = [false, true].into_iter().filter(|_| may_be_json && text.len() <= MAX_LOOSE_TEXT_BYTES);
        let patterns: Vec<_> = readings.filter_map(|in_string| pattern(text, in_string)).collect();
        let loose = if patterns.is_empty() { None } else { Regex::new_many(&patterns).ok() };
        Self { exact: Finder::new(text).into_owned(), loose }
    }

    pub(super) fn is_in(&self, body: &[u8]) -> bool {
        let is_json = || body.len() <= MAX_LOOSE_BODY_BYTES && matches!(body.trim_ascii_start(), [b'{' | b'[', ..]);
        self.exact.find(body).is_some() || self.loose.as_ref().is_some_and(|loose| is_json() && loose.is_match(body))
    }
}

/// `None` unless the text can be a piece of JSON that begins so.
fn pattern(text: &str, mut in_string: bool) -> Option<String> {
    let literal = |character: char| format!(r"\x{{{:x}}}", u32::from(character));
    let (mut pattern, mut characters) = (String::new(), text.trim_end_matches(['\r', '\n']).chars());
    // Space may only be dropped next to punctuation.
    let (mut after_value, mut after_space) = (false, false);
    while let Some(character) = characters.next() {
        match character {
            '\\' if in_string => pattern.extend([character].into_iter().chain(characters.next()).map(literal)),
            '"' if in_string => (pattern, in_string) = (pattern + "\"", false),
            _ if in_string && character.is_ascii_alphanumeric() => pattern.push(character),
            '\n' if in_string => return None,
            _ if in_string => {
                let units = character.encode_utf16(&mut [0; 2]).iter().map(|unit| escape(*unit)).collect::<String>();
                pattern +=
                    &format!(r"(?:{}{}|{units})", if character == '/' { r"\\?" } else { "" }, literal(character));
            }
            '{' | '}' | '[' | ']' | ',' | ':' => {
                pattern += &format!("{}{}{SPACE}", if after_value { SPACE } else { "" }, literal(character));
                (after_value, after_space) = (false, false);
                continue;
            }
            _ if character.is_whitespace() => {
                after_space = true;
                continue;
            }
            _ if after_value && after_space => return None,
            _ if character.is_ascii_digit() || "\"+-.Etrufalsen".contains(character) => {
                (pattern, in_string) = (pattern + &literal(character), character == '"');
            }
            _ => return None,
        }
        (after_value, after_space) = (true, false);
    }
    Some(pattern).filter(|pattern| !pattern.is_empty())
}

/// `\u00e9`, in either case.
fn escape(unit: u16) -> String {
    let digits = format!("{unit:04x}");
    digits.chars().fold(r"\\u".to_owned(), |pattern, digit| format!("{pattern}[{digit}{}]", digit.to_ascii_uppercase()))
}

/// Finds a header by `NAME`, `NAME=VALUE` or `NAME: VALUE`, with or without spaces and quotes around each.
pub(super) struct HeaderNeedle(Vec<(String, Option<String>)>);

impl HeaderNeedle {
    pub(super) fn new(text: &str) -> Self {
        let exact = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
        let as_json =
            text.trim().trim_end_matches(',').split_once("\":").map(|(name, value)| (format!("{name}\""), value));
        let as_json = as_json.as_ref().map(|(name, value)| (name.as_str(), Some(*value)));
        let with_colon = text.split_once(':').map(|(name, value)| (name, Some(value)));
        let bare = |text: &str| serde_json::from_str(text.trim()).unwrap_or_else(|_| text.trim().to_owned());
        let tidied =
            [Some(exact), as_json, with_colon].into_iter().flatten().map(|(name, value)| (bare(name), value.map(bare)));
        let mut readings: Vec<_> =
            [(exact.0.to_owned(), exact.1.map(str::to_owned))].into_iter().chain(tidied).collect();
        readings.dedup();
        Self(readings)
    }

    pub(super) fn is_in(&self, headers: Table<'_>) -> bool {
        let reads_as = |value: Value, text: &str| match value.as_str() {
            Some(own) => own == text,
            None => text.parse::<Value>().is_ok_and(|parsed| parsed == value),
        };
        self.0.iter().any(|(name, text)| {
            headers
                .get(name)
                .is_some_and(|value| text.as_ref().is_none_or(|text| reads_as(Form::Plain.value(value), text)))
        })
    }
}

#[cfg(test)]
mod tests {
    use weirmq_wire::TableBuf;

    use super::*;

    #[test]
    fn json_is_found_whatever_its_layout_and_text_only_as_it_is() {
        let body =
            br#"{"order":{"id":7,"tags":["a, b","c,d"]},"city":"Z\u00FCrich \ud83d\ude00","url":"a\/b", "n" : 12}"#;
        let finds = |text: &str| BodyNeedle::new(text).is_in(body);
        let copied = "\"order\": {\n    \"id\": 7,\n    \"tags\": [\n      \"a, b\",\n";
        for text in [copied, r#"id": 7"#, r#"  "n": 12"#, r#""city": "Zürich 😀""#, "Zürich", r#""url": "a/b""#, "c,d"]
        {
            assert!(finds(text), "{text}");
        }
        for text in [r#""id": 8"#, r#""a,b""#, r#""c, d""#, "c, d", r#""n": 1 2"#, "\n", "Z ürich"] {
            assert!(!finds(text), "{text}");
        }
    }

    #[test]
    fn a_header_is_found_as_it_is_typed_or_copied() {
        let headers =
            TableBuf::new().with("order-id", weirmq_wire::Value::I64(7)).with("url", "a:b=c").with(" odd", " 1");
        let finds = |text: &str| HeaderNeedle::new(text).is_in(headers.as_table());
        for text in ["order-id = 7", " order-id ", "order-id: 7", r#" "order-id": 7,"#, r#""url": "a:b=c""#, " odd= 1"]
        {
            assert!(finds(text), "{text}");
        }
        for text in ["order-id = 70", "order-id =", "order", "url=a", "odd=1"] {
            assert!(!finds(text), "{text}");
        }
    }
}
