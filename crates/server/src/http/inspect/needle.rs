//! Text to look for in a body or a header, which may have been copied from a view that lays JSON out differently.

use memchr::memmem::Finder;
use serde_json::Value;
use weirmq_wire::Table;

use crate::forms::json::Form;

/// A job searches under the broker's lock, and reading JSON is many times slower than finding text.
const MAX_JSON_BYTES: usize = 1 << 20;
/// In a canonical form these stand as bytes that UTF-8 does not have, so that none is taken for a part of a string.
const PUNCTUATION: &[u8] = b"{}[],:\"";
const FIRST_MARK: u8 = 0xf8;
const END_OF_STRING: u8 = 0xff;

/// Finds text as it is, and a piece of JSON whatever its white space and its escapes.
pub(super) struct BodyNeedle {
    exact: Finder<'static>,
    /// A piece may begin inside a string or outside one.
    canonical: Vec<Finder<'static>>,
}

impl BodyNeedle {
    pub(super) fn new(text: &str) -> Self {
        let may_be_json = text.contains(['"', '\n', '[', '{', '/', '<', '>', '&']) || !text.is_ascii();
        let piece = text.trim_end_matches(['\r', '\n']).as_bytes();
        let readings = [false, true].into_iter().filter(|_| may_be_json).map(|in_string| canonical(piece, in_string));
        let finders = readings.filter(|form| !form.is_empty()).map(|form| Finder::new(&form).into_owned());
        Self { exact: Finder::new(text).into_owned(), canonical: finders.collect() }
    }

    pub(super) fn reads_json(&self) -> bool {
        !self.canonical.is_empty()
    }

    pub(super) fn is_in(&self, body: &[u8]) -> bool {
        if self.exact.find(body).is_some() {
            return true;
        }
        let is_json = body.len() <= MAX_JSON_BYTES && matches!(body.trim_ascii_start(), [b'{' | b'[', ..]);
        let body = if is_json && self.reads_json() { canonical(body, false) } else { Vec::new() };
        self.canonical.iter().any(|piece| piece.find(&body).is_some())
    }
}

/// JSON without its layout, and without the escapes that it need not have.
fn canonical(mut json: &[u8], mut in_string: bool) -> Vec<u8> {
    let (mut form, mut after_space) = (Vec::with_capacity(json.len()), false);
    while let Some(&byte) = json.split_off_first() {
        match byte {
            b'"' if in_string => {
                form.push(END_OF_STRING);
                in_string = false;
            }
            b'\\' if in_string => match take_escaped(&mut json) {
                Some(character) => form.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
                None => form.extend([byte].iter().chain(json.split_off_first())),
            },
            _ if in_string => form.push(byte),
            _ if byte.is_ascii_whitespace() => {}
            _ if let Some(place) = PUNCTUATION.iter().position(|mark| *mark == byte) => {
                form.push(FIRST_MARK + place as u8);
                in_string = byte == b'"';
            }
            // Two words stay two words.
            _ if after_space && form.last().is_some_and(|last| *last < FIRST_MARK) => form.extend([b' ', byte]),
            _ => form.push(byte),
        }
        after_space = byte.is_ascii_whitespace();
    }
    form
}

/// What follows a backslash, if it is a slash, or a character as one or two `\u` escapes.
fn take_escaped(json: &mut &[u8]) -> Option<char> {
    let unit =
        |at: usize| u16::from_str_radix(str::from_utf8(json.get(at..at + 5)?.strip_prefix(b"u")?).ok()?, 16).ok();
    let (character, length) = match json.first()? {
        b'/' => ('/', 1),
        _ => {
            let character = char::decode_utf16([unit(0)?].into_iter().chain(unit(6))).next()?.ok()?;
            (character, 6 * character.len_utf16() - 1)
        }
    };
    *json = &json[length..];
    Some(character)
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
        let unescaped = [r#""city": "Zürich 😀""#, "Zürich", r#""url": "a/b""#];
        for text in [copied, r#"id": 7"#, r#"  "n": 12"#, "c,d"].into_iter().chain(unescaped) {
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
