//! Turns one value into Arrow from the server's text form, which is what both the first copy and
//! the log send.

use std::borrow::Cow;

use crate::format::number::decimal;
use crate::format::types::TypeKind;
use crate::source::ColumnBuilder;

#[derive(Clone, Debug)]
pub enum PostgresCodec {
    /// Text that the column's own type parses.
    Plain,
    /// `char(n)`, whose trailing spaces mean nothing.
    Padded,
    /// A `numeric` without a scale, which may have more digits than any column.
    Rounded,
    /// A date or a timestamp, which may be infinite.
    Moment,
    Hex,
    /// Ones and zeros, as a big-endian number of so many bytes.
    Bits(usize),
    /// Elements, and what separates them.
    Array(Box<PostgresCodec>, char),
}

impl PostgresCodec {
    #[inline]
    pub fn push(&self, value: &[u8], out: &mut ColumnBuilder) {
        if matches!(self, Self::Plain) && out.plain_number(value).is_some() {
            return;
        }
        match str::from_utf8(value) {
            Ok(text) => self.push_text(text, out),
            Err(_) => out.unfit(format_args!("x'{}'", hex::encode(value))),
        }
    }

    fn push_text(&self, text: &str, out: &mut ColumnBuilder) {
        let pushed = match self {
            Self::Plain => return out.text(text),
            Self::Padded => return out.text(text.trim_end_matches(' ')),
            Self::Rounded => return push_rounded(text, out),
            Self::Moment if text.ends_with("infinity") => return push_infinite(text, out),
            Self::Moment => return out.text(text),
            Self::Hex => text
                .strip_prefix("\\x")
                .and_then(|digits| hex::decode(digits).ok())
                .map(|bytes| out.bytes(&bytes)),
            Self::Bits(width) => bits(text, *width).map(|bytes| out.bytes(&bytes)),
            Self::Array(codec, delimiter) => elements(text, *delimiter).map(|elements| {
                out.nested(|children| {
                    for element in elements {
                        match element {
                            Some(text) => codec.push_text(&text, &mut children[0]),
                            None => children[0].null(),
                        }
                    }
                });
            }),
        };
        if pushed.is_none() {
            out.unfit(text);
        }
    }
}

/// Rounds to the column's scale, half away from zero, as an INSERT does.
fn push_rounded(text: &str, out: &mut ColumnBuilder) {
    let TypeKind::Decimal { scale, .. } = *out.kind() else { return out.text(text) };
    let Some(cut) = decimal(text, scale).filter(|number| !number.exact) else {
        return out.text(text);
    };
    let next_digit =
        text.split_once('.').and_then(|(_, fraction)| fraction.as_bytes().get(usize::from(scale)));
    let step = if text.starts_with('-') { -1 } else { 1 };
    out.decimal(
        cut.unscaled.saturating_add(if next_digit >= Some(&b'5') { step } else { 0 }),
        scale,
    );
    out.note_adjusted(text);
}

/// Pushes `-infinity` or `infinity` as the first or last moment of the years 1 to 9999.
fn push_infinite(text: &str, out: &mut ColumnBuilder) {
    const LAST: &str = "9999-12-31 23:59:59.999999";
    out.text(match *out.kind() {
        _ if text.starts_with('-') => "0001-01-01",
        TypeKind::Timestamp(0) | TypeKind::TimestampLtz(0) => &LAST[..19],
        TypeKind::Timestamp(digits) | TypeKind::TimestampLtz(digits) => {
            &LAST[..20 + usize::from(digits.min(6))]
        }
        _ => &LAST[..10],
    });
    out.note_adjusted(text);
}

fn bits(text: &str, width: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; width.checked_sub(text.len().div_ceil(8))?];
    for digits in text.as_bytes().rchunks(8).rev() {
        bytes.push(u8::from_str_radix(str::from_utf8(digits).ok()?, 2).ok()?);
    }
    Some(bytes)
}

/// `None` unless the array has one dimension and starts at index one, as an ARRAY does.
fn elements(text: &str, delimiter: char) -> Option<Vec<Option<Cow<'_, str>>>> {
    let mut rest =
        text.strip_prefix('{')?.strip_suffix('}').filter(|rest| !rest.starts_with('{'))?;
    let mut elements = Vec::new();
    while !rest.is_empty() {
        if let Some(quoted) = rest.strip_prefix('"') {
            let (mut chars, mut element) = (quoted.chars(), String::new());
            loop {
                match chars.next()? {
                    '"' => break,
                    '\\' => element.push(chars.next()?),
                    other => element.push(other),
                }
            }
            elements.push(Some(element.into()));
            rest = chars.as_str().trim_start_matches(delimiter);
        } else {
            let (element, tail) = rest.split_once(delimiter).unwrap_or((rest, ""));
            elements.push((element != "NULL").then_some(element.into()));
            rest = tail;
        }
    }
    Some(elements)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn array_text_tells_null_from_the_word_and_refuses_other_shapes() {
        let found = elements(r#"{a,NULL,"NULL","","b,\"\\"}"#, ',').unwrap();
        let found: Vec<_> = found.iter().map(Option::as_deref).collect();
        assert_eq!(found, [Some("a"), None, Some("NULL"), Some(""), Some(r#"b,"\"#)]);
        assert_eq!(elements("{}", ','), Some(Vec::new()));
        assert_eq!(elements("{{1},{2}}", ','), None);
        assert_eq!(elements("[0:1]={1,2}", ','), None);
    }
}
