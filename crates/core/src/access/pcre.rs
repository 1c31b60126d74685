//! Rewrites a pattern from PCRE's syntax, which is RabbitMQ's, to that of fancy-regex.
//!
//! Most of it is the same in both. What is malformed is passed on, for the compiler to name.

use std::fmt::Write;

const HORIZONTAL_SPACE: &str = r"\t\x20\xA0";
const VERTICAL_SPACE: &str = r"\n\x0B\x0C\r\x85";

const LOOK_AROUND: [&str; 4] = ["?=", "?!", "?<=", "?<!"];
/// Options at a pattern's start. Names are matched as text in any case, and have no line breaks.
const OPTIONS: [&str; 8] = ["UTF", "UCP", "CR", "LF", "ANY", "BSR_", "NO_", "LIMIT_"];

/// One element of a pattern.
enum Piece {
    Literal(char),
    /// In the new syntax.
    Syntax(String),
}

/// What `\w` stands for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Letters {
    Unicode,
    /// Compiles to far less, which a long count such as `\w{1,255}` needs.
    Ascii,
}

pub(super) fn translate(pattern: &str, letters: Letters) -> String {
    let mut reader = Reader { rest: pattern, is_quoting: false, letters };
    while reader.skip_option() {}
    // Each branch of `(?|…)` numbers its groups afresh, which shows only in a reference.
    let has_references = pattern.split('\\').skip(1).any(|rest| rest.starts_with(|c| "123456789gk".contains(c)));
    // For each open group: where it begins in `out`, if it is a look-around.
    let (mut out, mut groups) = (String::new(), Vec::new());
    while let Some(piece) = reader.next_piece() {
        match &piece {
            Piece::Syntax(text) if text == "(" => {
                let looks_around = LOOK_AROUND.iter().any(|mark| reader.rest.starts_with(mark));
                groups.push(looks_around.then_some(out.len()));
                out.push_str(if !has_references && reader.skip("?|") { "(?:" } else { "(" });
            }
            Piece::Syntax(text) if text == ")" => {
                out.push(')');
                // A look-around takes no text, so all that a repeat can do is to make it optional.
                if let Some(start) = groups.pop().flatten()
                    && reader.skip_repeat() == Some(0)
                {
                    out.insert_str(start, "(?:");
                    out.push_str("|)");
                }
            }
            _ => piece.write(&mut out),
        }
    }
    out
}

impl Piece {
    fn write(&self, out: &mut String) {
        match self {
            Self::Literal(letter) if letter.is_ascii_alphabetic() => out.push(*letter),
            Self::Literal(sign) => _ = write!(out, r"\x{{{:X}}}", u32::from(*sign)),
            Self::Syntax(text) => out.push_str(text),
        }
    }
}

struct Reader<'a> {
    rest: &'a str,
    /// Between `\Q` and `\E`.
    is_quoting: bool,
    letters: Letters,
}

impl<'a> Reader<'a> {
    fn skip(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).inspect(|rest| self.rest = rest).is_some()
    }

    fn next_char(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        chars.next().inspect(|_| self.rest = chars.as_str())
    }

    /// The next character that is not part of `\Q` or `\E`.
    fn next_unmarked(&mut self) -> Option<char> {
        loop {
            if self.skip(r"\E") {
                self.is_quoting = false;
            } else if !self.is_quoting && self.skip(r"\Q") {
                self.is_quoting = true;
            } else {
                return self.next_char();
            }
        }
    }

    /// Takes `open`, characters that `fit`, and `close`, and returns those in the middle.
    fn enclosed(&mut self, open: &str, fit: fn(char) -> bool, close: &str) -> Option<&'a str> {
        let inside = self.rest.strip_prefix(open)?;
        let (middle, after) = inside.split_at(inside.find(|c| !fit(c))?);
        self.rest = after.strip_prefix(close)?;
        Some(middle)
    }

    fn digits(&mut self, radix: u32, most: usize) -> &'a str {
        let (digits, rest) = self.rest.split_at(self.rest.chars().take(most).take_while(|c| c.is_digit(radix)).count());
        self.rest = rest;
        digits
    }

    fn skip_option(&mut self) -> bool {
        self.rest.strip_prefix("(*").is_some_and(|name| OPTIONS.iter().any(|option| name.starts_with(option)))
            && self.enclosed("(*", |c| c != ')', ")").is_some()
    }

    /// Takes a repeat, if one follows, and returns its least count.
    fn skip_repeat(&mut self) -> Option<u32> {
        let before = self.rest;
        let least = match self.next_char()? {
            '*' | '?' => Some(0),
            '+' => Some(1),
            '{' => self.count().and_then(|count| count.split(',').next()?.parse().ok()),
            _ => None,
        };
        match least {
            Some(_) => _ = self.skip("?") || self.skip("+"),
            None => self.rest = before,
        }
        least
    }

    /// What follows `(`, if that has another form here or means nothing for a name.
    fn short_group(&mut self) -> Option<String> {
        let is_number = self.rest.strip_prefix('?').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
        if self.skip("?R)") {
            Some(r"\g<0>".to_owned())
        } else if let Some(group) = self.enclosed(if is_number { "?" } else { "?&" }, |c| c != ')', ")") {
            Some(format!(r"\g<{group}>"))
        } else {
            let ignored = (self.enclosed("?#", |c| c != ')', ")"))
                .or_else(|| self.enclosed("?C", |c| c.is_ascii_digit(), ")"))
                .or_else(|| self.enclosed("?", |c| matches!(c, 'J' | 'X'), ")"));
            ignored.map(|_| String::new())
        }
    }

    fn next_piece(&mut self) -> Option<Piece> {
        Some(match self.next_unmarked()? {
            quoted if self.is_quoting => Piece::Literal(quoted),
            '\\' => self.escape(false),
            '[' if self.skip("[:<:]]") => Piece::Syntax(r"\b(?=\w)".to_owned()),
            '[' if self.skip("[:>:]]") => Piece::Syntax(r"\b(?<=\w)".to_owned()),
            '[' => Piece::Syntax(self.class()),
            '(' if let Some(text) = self.short_group() => Piece::Syntax(text),
            '{' => self.count().map_or(Piece::Literal('{'), |count| Piece::Syntax(format!("{{{count}}}"))),
            other => Piece::Syntax(other.into()),
        })
    }

    /// What follows the brace of `{2}`, `{2,}` or `{2,5}`. Any other brace is itself.
    fn count(&mut self) -> Option<&'a str> {
        let starts_with_digit = self.rest.starts_with(|c: char| c.is_ascii_digit());
        starts_with_digit.then(|| self.enclosed("", |c| c.is_ascii_digit() || c == ',', "}"))?
    }

    /// What follows a backslash.
    fn escape(&mut self, is_in_class: bool) -> Piece {
        let character = |digits: &str, radix| {
            let code = if digits.is_empty() { Some(0) } else { u32::from_str_radix(digits, radix).ok() };
            code.and_then(char::from_u32).map_or(Piece::Syntax(r"\x{}".to_owned()), Piece::Literal)
        };
        let is_name = |c: char| c.is_alphanumeric() || "_-^=& ".contains(c);
        // No pattern of this size has a hundred groups to refer to.
        let is_long_number = self.rest.chars().take(3).filter(|c| c.is_digit(8)).count() == 3;
        if self.rest.starts_with(|c: char| c == '0' || (c.is_digit(8) && (is_in_class || is_long_number))) {
            return character(self.digits(8, 3), 8);
        }
        let Some(letter) = self.next_char() else { return Piece::Syntax("\\".to_owned()) };
        Piece::Syntax(match letter {
            'x' => {
                let braced = self.enclosed("{", |c| c.is_ascii_hexdigit(), "}");
                return character(braced.unwrap_or_else(|| self.digits(16, 2)), 16);
            }
            'o' if let Some(digits) = self.enclosed("{", |c| c.is_digit(8), "}") => return character(digits, 8),
            'c' if let Some(key) = self.rest.bytes().next().filter(u8::is_ascii) => {
                self.next_char();
                return Piece::Literal((key.to_ascii_uppercase() ^ 0x40).into());
            }
            'w' if self.letters == Letters::Ascii => "[0-9A-Za-z_]".to_owned(),
            'p' | 'P' if self.skip("{L&}") => format!(r"\{letter}{{LC}}"),
            'h' => format!("[{HORIZONTAL_SPACE}]"),
            'H' => format!("[^{HORIZONTAL_SPACE}]"),
            'v' => format!("[{VERTICAL_SPACE}]"),
            'V' => format!("[^{VERTICAL_SPACE}]"),
            'p' | 'P' | 'u' if let Some(name) = self.enclosed("{", is_name, "}") => format!(r"\{letter}{{{name}}}"),
            'g' | 'k' if let Some(group) = self.enclosed("{", is_name, "}") => format!(r"\k<{group}>"),
            'g' if self.rest.starts_with(|c: char| c.is_ascii_digit() || c == '-') => {
                let sign = if self.skip("-") { "-" } else { "" };
                format!(r"\k<{sign}{}>", self.digits(10, 5))
            }
            // Every other letter has a meaning, or is reserved.
            _ if letter.is_ascii_alphanumeric() && !"ijmqyFIJMOTY".contains(letter) => format!(r"\{letter}"),
            _ => return Piece::Literal(letter),
        })
    }

    /// What follows `[`. PCRE knows no nested classes and no operators on sets, so their signs are themselves.
    fn class(&mut self) -> String {
        let mut out = if self.skip("^") { "[^" } else { "[" }.to_owned();
        let start = out.len();
        let (mut can_start_range, mut is_in_range) = (false, false);
        while let Some(next) = self.next_unmarked() {
            let piece = match next {
                quoted if self.is_quoting => Piece::Literal(quoted),
                ']' if out.len() > start => return out + if is_in_range { r"\-]" } else { "]" },
                '-' if can_start_range => {
                    (can_start_range, is_in_range) = (false, true);
                    continue;
                }
                '\\' => self.escape(true),
                '[' if let Some(name) = self.enclosed(":", |c| c.is_ascii_lowercase() || c == '^', ":]") => {
                    Piece::Syntax(format!("[:{name}:]"))
                }
                other => Piece::Literal(other),
            };
            let is_single = matches!(piece, Piece::Literal(_));
            if is_in_range {
                out.push_str(if is_single { "-" } else { r"\-" });
            }
            piece.write(&mut out);
            (can_start_range, is_in_range) = (is_single && !is_in_range, false);
        }
        out
    }
}

#[cfg(test)]
mod tests {
    use crate::access::Pattern;

    /// A pattern, a name that Erlang's `re` matches with it, and one that it does not.
    const CASES: &[(&str, &str, &str)] = &[
        (r"^(?!amq\.).*", "orders", "amq.gen"),
        (r"^\Qa.b[\E+$", "a.b[[", "axb["),
        (r"^\Qa.b", "a.b", "axb"),
        (r"^[\w-.]+$", "a-b.c", "a/b"),
        (r"^[a-z0-9-_.]+$", "a-1_.", "A"),
        (r"^[+--]$", ",", "."),
        (r"^[a-]$", "-", "b"),
        (r"^[[]a[]]$", "[a]", "a"),
        (r"^[^]a]$", "b", "]"),
        (r"^[a&&b~~]+$", "a&b~", "c"),
        (r"^[[:alpha:]_]+$", "a_", "a1"),
        (r"^[\Q]-\Ea]+$", "]-a", "^"),
        (r"^a{,2}$", "a{,2}", "aa"),
        (r"^{tenant}\.a{2,3}$", "{tenant}.aa", "{tenant}.a"),
        (r"^\<a\>\_\-\/$", "<a>_-/", "a_-/"),
        (r"^my\queue\.\jobs$", "myqueue.jobs", r"my\queue.\jobs"),
        (r"^a\hb\H\V$", "a bcd", "aabcd"),
        (r"^[\h\d]+$", "1 2", "a"),
        (r"^\x41\x9\056\o{56}\101\cI[\56]$", "A\t..A\t.", "A\txxA\tx"),
        (r"^(a)(b)\g1\g{2}\g{-1}\1$", "ababba", "ababab"),
        (r"^(?<n>a)\k{n}(?P=n)$", "aaa", "aab"),
        (r"^a(?#see [1)b$", "ab", "a"),
        (r"(?i)^\Qab.\E[c-d]$", "AB.D", "ABxD"),
        (r"(*UTF8)^\p{Lu}.$", "Aé", "aé"),
        (r"^a++b\z", "aab", "aabc"),
        (r"^[\w.-]{1,255}\.\w{1,255}$", "a-b.c_1", "a/b.c"),
        (r"^(?|(a)|(b))c$", "bc", "abc"),
        (r"^(?!amq\.)+.*$", "orders", "amq.gen"),
        (r"^(?!a)*?a(?=b){2}.$", "ab", "ac"),
        (r"(*ANYCRLF)(*LIMIT_MATCH=99)(?J)^a(?C1)$", "a", "b"),
        (r"^(a|b)(?1)(?<n>c)(?&n)$", "abcc", "accc"),
        (r"[[:<:]]a[[:>:]]", "b.a", "ba"),
        (r"^\p{L&}$", "a", "1"),
    ];

    #[test]
    fn patterns_match_what_they_match_in_rabbitmq() {
        for (text, matching, other) in CASES {
            let pattern = Pattern::new(text).unwrap_or_else(|error| panic!("{error}"));
            assert!(pattern.matches(matching) && !pattern.matches(other), "{text}");
        }
    }

    #[test]
    fn malformed_patterns_are_refused() {
        for text in ["*", "(a", "a)", "[a", "[]", "[z-a]", "a\\", r"\x{110000}", r"\c", r"\g{9}", "a(?#"] {
            assert!(Pattern::new(text).is_err(), "{text}");
        }
    }
}
