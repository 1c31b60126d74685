//! Taking an uploaded file out of a `multipart/form-data` body, as `curl -F` and browsers send it.

use std::ops::Range;

use memchr::memmem;

/// RFC 2046 allows no longer one.
const MAX_BOUNDARY_BYTES: usize = 70;

/// The value of a parameter in a header such as `form-data; name="file"`.
fn parameter<'a>(header: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = header.split(';').skip(1).filter_map(|pair| pair.split_once('='));
    pairs.find(|(key, _)| key.trim().eq_ignore_ascii_case(name)).map(|(_, value)| value.trim().trim_matches('"'))
}

pub(super) fn is_form(content_type: &str) -> bool {
    content_type.split(';').next().is_some_and(|kind| kind.trim().eq_ignore_ascii_case("multipart/form-data"))
}

fn is_named(head: &[u8], name: &str) -> bool {
    String::from_utf8_lossy(head).lines().filter_map(|line| line.split_once(':')).any(|(header, value)| {
        header.eq_ignore_ascii_case("content-disposition") && parameter(value, "name") == Some(name)
    })
}

/// Where the content of the field with this name is.
pub(super) fn find_field(content_type: &str, body: &[u8], name: &str) -> Option<Range<usize>> {
    let boundary = parameter(content_type, "boundary").filter(|text| (1..=MAX_BOUNDARY_BYTES).contains(&text.len()))?;
    let delimiter = format!("\r\n--{boundary}");
    // The first delimiter needs no line break before it.
    let mut start = memmem::find(body, &delimiter.as_bytes()[2..])? + delimiter.len() - 2;
    loop {
        let end = start + memmem::find(&body[start..], delimiter.as_bytes())?;
        let content = start + memmem::find(&body[start..end], b"\r\n\r\n")? + 4;
        if is_named(&body[start..content], name) {
            return Some(content..end);
        }
        start = end + delimiter.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TYPE: &str = "Multipart/Form-Data; charset=utf-8; boundary=\"b\"";
    const BODY: &[u8] = b"--b\r\nContent-Disposition: form-data; name=\"other\"; filename=\"file\"\r\n\r\n1\r\n\
        --b\r\ncontent-disposition: form-data; filename=\"a\"; name=file\r\nContent-Type: x\r\n\r\n{\r\n\r\n--b--";

    #[test]
    fn a_field_is_found_by_its_name_and_not_by_that_of_a_file() {
        assert!(is_form(TYPE) && !is_form("application/json"));
        assert_eq!(&BODY[find_field(TYPE, BODY, "other").unwrap()], b"1");
        assert_eq!(&BODY[find_field(TYPE, BODY, "file").unwrap()], b"{\r\n");
        assert_eq!(find_field(TYPE, BODY, "a"), None);
    }

    #[test]
    fn a_body_that_breaks_off_has_no_field() {
        let whole = find_field(TYPE, BODY, "file").unwrap().end + "\r\n--b".len();
        assert!((0..whole).all(|length| find_field(TYPE, &BODY[..length], "file").is_none()));
        assert_eq!(find_field("multipart/form-data; boundary=", BODY, "file"), None);
    }
}
