//! What Debezium sends in place of a large value that an update did not change.
//!
//! It is one text, in whichever form the column's type can hold.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
use md5::{Digest, Md5};
use serde_json::{Value, json};

use crate::source::json::Json;

const DEFAULT: &str = "__debezium_unavailable_value";

/// Every JSON form that the placeholder can take.
#[derive(Clone, Debug)]
pub struct Placeholder {
    /// The forms that are JSON strings, with their quotes.
    strings: Vec<String>,
    nested: Vec<Value>,
    /// A value with more bytes than this is not compared with `nested`. The limit allows for
    /// spacing.
    longest: usize,
}

impl Placeholder {
    pub fn new(text: Option<&str>) -> Self {
        let text = text.unwrap_or(DEFAULT);
        let bytes = text.strip_prefix("hex:").and_then(|digits| hex::decode(digits).ok());
        let bytes = bytes.unwrap_or_else(|| text.into());
        let text = String::from_utf8_lossy(&bytes).into_owned();
        let hstore = json!({&text: &text});
        let strings = [
            text.clone(),
            BASE64_STANDARD.encode(&bytes),
            BASE64_URL_SAFE.encode(&bytes),
            hex::encode(&bytes),
            hstore.to_string(),
        ];
        let uuid = uuid::Builder::from_md5_bytes(Md5::digest(&bytes).into()).into_uuid();
        let numbers = bytes.iter().map(|byte| byte.cast_signed());
        let mut nested: Vec<_> = strings.iter().map(|string| json!([string])).collect();
        nested.extend([json!([uuid.to_string()]), json!([[&text, &text]]), hstore]);
        nested.extend([numbers.clone().collect(), numbers.map(f64::from).collect()]);
        Self {
            strings: strings.iter().map(|string| json!(string).to_string()).collect(),
            longest: 2 * nested.iter().map(|it| it.to_string().len()).max().unwrap_or(0),
            nested,
        }
    }

    #[inline]
    pub fn is(&self, value: Json) -> bool {
        let raw = value.raw();
        match raw.as_bytes().first() {
            Some(b'"') => self.strings.iter().any(|string| string == raw),
            Some(b'[' | b'{') if raw.len() <= self.longest => {
                value.read().is_some_and(|value| self.nested.contains(&value))
            }
            _ => false,
        }
    }
}
