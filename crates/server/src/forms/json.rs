//! Tables and messages as JSON, in two forms: RabbitMQ's plain one, and a typed one that loses nothing.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, de};
use serde_json::{Map, Value as Json, json};
use weirmq_wire::{ArrayBuf, Table, TableBuf, Value};

/// About what one parsed value takes, with its name and without its text.
pub(crate) const VALUE_BYTES: usize = 128;

const NOT_A_DECIMAL: &str = "is not a decimal whose digits fit 32 bits, such as 1.10";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Plain,
    /// Each value is an object whose one key names its type.
    Typed,
}

pub(crate) fn base64(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(bytes)
}

pub(crate) fn from_base64(text: &str) -> Result<Vec<u8>, String> {
    let has_breaks = memchr::memchr2(b'\r', b'\n', text.as_bytes()).is_some();
    let joined = has_breaks.then(|| text.replace(['\r', '\n'], ""));
    BASE64_STANDARD.decode(joined.as_deref().unwrap_or(text)).map_err(|error| format!("is not base64: {error}"))
}

impl Form {
    /// Bytes that are usually UTF-8.
    pub(crate) fn text(self, bytes: &[u8]) -> Json {
        match (str::from_utf8(bytes), self) {
            (Ok(text), _) => text.into(),
            (Err(_), Self::Plain) => format!("Not UTF-8, base64 is: {}", base64(bytes)).into(),
            (Err(_), Self::Typed) => json!({"base64": base64(bytes)}),
        }
    }

    pub(crate) fn table(self, table: Table<'_>) -> Json {
        let object: Map<_, _> =
            table.iter().map(|(name, value)| (String::from_utf8_lossy(name).into_owned(), self.value(value))).collect();
        // An object has no room for a name that is repeated or is not text.
        let fits =
            || object.len() == table.iter().count() && table.iter().all(|(name, _)| str::from_utf8(name).is_ok());
        if self == Self::Plain || fits() {
            object.into()
        } else {
            table.iter().map(|(name, value)| json!([self.text(name), self.value(value)])).collect()
        }
    }

    pub(crate) fn value(self, value: Value<'_>) -> Json {
        let float = |number: f64| if number.is_finite() { number.into() } else { number.to_string().into() };
        let (kind, json): (_, Json) = match value {
            Value::Bool(flag) => ("bool", flag.into()),
            Value::I8(n) => ("i8", n.into()),
            Value::U8(n) => ("u8", n.into()),
            Value::I16(n) => ("i16", n.into()),
            Value::U16(n) => ("u16", n.into()),
            Value::I32(n) => ("i32", n.into()),
            Value::U32(n) => ("u32", n.into()),
            Value::I64(n) => ("i64", n.into()),
            Value::F32(n) => ("f32", float(n.into())),
            Value::F64(n) => ("f64", float(n)),
            Value::Decimal { scale, digits } if self == Self::Typed => ("decimal", json!([scale, digits])),
            Value::Decimal { .. } => ("decimal", value.as_number().into()),
            Value::Bytes(bytes) if self == Self::Typed => ("bytes", base64(bytes).into()),
            Value::Text(bytes) | Value::Bytes(bytes) => ("text", self.text(bytes)),
            Value::Timestamp(seconds) => ("timestamp", seconds.into()),
            Value::Array(array) => ("array", array.iter().map(|item| self.value(item)).collect()),
            Value::Table(table) => ("table", self.table(table)),
            Value::Void => ("void", Json::Null),
        };
        if self == Self::Plain { json } else { json!({kind: json}) }
    }

    /// The reverse of [`text`](Self::text).
    pub(crate) fn read_text(json: &Json) -> Result<Vec<u8>, String> {
        match (json.as_str(), json["base64"].as_str()) {
            (Some(text), _) => Ok(text.into()),
            (_, Some(encoded)) => from_base64(encoded),
            _ => Err(format!("must be text, got {json}")),
        }
    }

    /// The same, for what has to fit a short string.
    pub(crate) fn read_short(json: &Json) -> Result<Vec<u8>, String> {
        Some(Self::read_text(json)?)
            .filter(|bytes| bytes.len() <= 255)
            .ok_or_else(|| "is longer than the limit of 255 bytes".to_owned())
    }

    /// RabbitMQ writes an empty table as `[]`, so that is one too.
    pub(crate) fn read_table(self, json: &Json) -> Result<TableBuf, String> {
        let mut table = TableBuf::new();
        let mut add = |name: &Json, value| {
            let bytes = Self::read_short(name).map_err(|problem| format!("has a name that {problem}"))?;
            self.read_value(value, &mut |value| table.push(&bytes, value))
                .map_err(|problem| format!("has {name}, which {problem}"))
        };
        match json {
            Json::Null => {}
            Json::Object(entries) => entries.iter().try_for_each(|(name, value)| add(&name.as_str().into(), value))?,
            Json::Array(pairs) if pairs.is_empty() || self == Self::Typed => {
                pairs.iter().try_for_each(|pair| add(&pair[0], &pair[1]))?
            }
            _ => return Err("must be an object".to_owned()),
        }
        Table::parse(table.as_table().as_bytes()).map_err(|error| format!("is not valid: {error}"))?;
        Ok(table)
    }

    fn read_value(self, json: &Json, take: &mut dyn FnMut(Value<'_>)) -> Result<(), String> {
        let (kind, json) = match (self, json) {
            (Self::Typed, Json::Object(object)) if object.len() == 1 => {
                object.iter().map(|(kind, json)| (kind.as_str(), json)).next().unwrap_or(("", json))
            }
            (Self::Typed, _) => return Err(format!("must name its type, as in {{\"text\": \"a\"}}, got {json}")),
            (_, Json::Null) => ("void", json),
            (_, Json::Bool(_)) => ("bool", json),
            (_, Json::Number(number)) if number.is_u64() && !number.is_i64() => {
                return Err("is too large for AMQP's integers; send it as text".to_owned());
            }
            (_, Json::Number(number)) => (if number.is_i64() { "i64" } else { "f64" }, json),
            (_, Json::String(_)) => ("text", json),
            (_, Json::Array(_)) => ("array", json),
            (_, Json::Object(_)) => ("table", json),
        };
        fn read<T: de::DeserializeOwned>(json: &Json) -> Result<T, String> {
            T::deserialize(json).map_err(|error| format!("is an {error}"))
        }
        // A client whose numbers are floats can keep every digit only in text.
        let digits = json.as_str().filter(|_| kind.starts_with(['i', 'u']) || kind == "timestamp");
        let number = digits.and_then(|digits| digits.parse().ok()).map(Json::Number);
        let json = number.as_ref().unwrap_or(json);
        let float = || json.as_str().and_then(|text| text.parse().ok()).map_or_else(|| read::<f64>(json), Ok);
        match kind {
            "bool" => take(Value::Bool(read(json)?)),
            "i8" => take(Value::I8(read(json)?)),
            "u8" => take(Value::U8(read(json)?)),
            "i16" => take(Value::I16(read(json)?)),
            "u16" => take(Value::U16(read(json)?)),
            "i32" => take(Value::I32(read(json)?)),
            "u32" => take(Value::U32(read(json)?)),
            "i64" => take(Value::I64(read(json)?)),
            "f32" => take(Value::F32(float()? as f32)),
            "f64" => take(Value::F64(float()?)),
            "decimal" if let Some(text) = json.as_str() => take(decimal(text).ok_or(NOT_A_DECIMAL)?),
            "decimal" => take(read(json).map(|(scale, digits)| Value::Decimal { scale, digits })?),
            "text" => take(Value::Text(&Self::read_text(json)?)),
            "bytes" => take(Value::Bytes(&from_base64(&read::<String>(json)?)?)),
            "timestamp" => take(Value::Timestamp(read(json)?)),
            "table" => take((&self.read_table(json)?).into()),
            "array" => {
                let mut array = ArrayBuf::default();
                json.as_array()
                    .ok_or("must be an array")?
                    .iter()
                    .try_for_each(|item| self.read_value(item, &mut |value| array.push(value)))?;
                take((&array).into());
            }
            "void" => take(Value::Void),
            _ => return Err(format!("has the unknown type {kind:?}")),
        }
        Ok(())
    }
}

/// `1.10` keeps its last zero.
fn decimal(text: &str) -> Option<Value<'static>> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    Some(Value::Decimal { scale: fraction.len().try_into().ok()?, digits: format!("{whole}{fraction}").parse().ok()? })
}

/// A table in the plain form.
pub(crate) fn table(table: &TableBuf) -> Json {
    Form::Plain.table(table.as_table())
}

/// For serde: a table in the plain form.
pub(crate) fn arguments<'de, D: Deserializer<'de>>(deserializer: D) -> Result<TableBuf, D::Error> {
    Form::Plain.read_table(&Json::deserialize(deserializer)?).map_err(de::Error::custom)
}

/// For serde: a boolean, also as the text that forms and scripts send.
pub(crate) fn flag<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    let json = Json::deserialize(deserializer)?;
    json.as_bool()
        .or_else(|| json.as_str()?.parse().ok())
        .ok_or_else(|| de::Error::custom(format!("must be true or false, got {json}")))
}

/// For serde: the same, where it matters that the field is missing or null.
pub(crate) fn optional_flag<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<bool>, D::Error> {
    Option::<Json>::deserialize(deserializer)?.map(flag).transpose().map_err(de::Error::custom)
}

/// For serde: an integer, also as text.
pub(crate) fn integer<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    let json = Json::deserialize(deserializer)?;
    json.as_i64()
        .or_else(|| json.as_str()?.parse().ok())
        .ok_or_else(|| de::Error::custom(format!("must be an integer, got {json}")))
}

/// For serde: a list of words, or one text with commas between them.
pub(crate) fn tags<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<String>>, D::Error> {
    Ok(Some(match Json::deserialize(deserializer)? {
        Json::Null => Vec::new(),
        Json::String(text) => text.split(',').map(str::trim).filter(|tag| !tag.is_empty()).map(str::to_owned).collect(),
        list => Vec::deserialize(list).map_err(de::Error::custom)?,
    }))
}

/// Adds the fields of one object to another.
pub(crate) fn merged(mut object: Json, more: Json) -> Json {
    if let (Some(object), Json::Object(more)) = (object.as_object_mut(), more) {
        object.extend(more);
    }
    object
}

/// About how many values are in JSON text, without parsing it. Each takes far more room once it is parsed.
pub(crate) fn count_values(mut text: &[u8]) -> usize {
    let mut count = 0;
    while let Some(byte) = text.split_off_first() {
        match byte {
            b',' | b'[' | b'{' => count += 1,
            b'"' => text = after_string(text),
            _ => {}
        }
    }
    count
}

fn after_string(mut text: &[u8]) -> &[u8] {
    while let Some(index) = memchr::memchr2(b'"', b'\\', text) {
        if text[index] == b'"' {
            return &text[index + 1..];
        }
        text = text.get(index + 2..).unwrap_or_default();
    }
    &[]
}

/// About what a value takes beyond its own size.
pub(crate) fn heap_bytes(value: &Json) -> usize {
    match value {
        Json::String(text) => text.len(),
        Json::Array(items) => items.iter().map(|item| VALUE_BYTES + heap_bytes(item)).sum(),
        Json::Object(fields) => fields.iter().map(|(name, field)| VALUE_BYTES + name.len() + heap_bytes(field)).sum(),
        Json::Null | Json::Bool(_) | Json::Number(_) => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_counted_outside_strings_only() {
        let texts = [r#"{"a": [1, 2, 3]}"#, r#"["a,\",[{", "\\", 1]"#, r#"["open,\"#];
        assert_eq!(texts.map(|text| count_values(text.as_bytes())), [4, 3, 1]);
    }
}
