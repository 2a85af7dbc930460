//! Prints MySQL's binary JSON exactly as `SELECT` does, so that a document is the same text
//! whether it came by first copy or by log.

use std::fmt::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;

use super::cursor::{Cursor, CursorResult, Malformed, utf8};
use super::decimal;
use super::temporal::{Civil, MysqlTime};

/// The server refuses documents that nest more deeply.
const MAX_DEPTH: usize = 100;
/// No sound document prints more bytes for each of its own. Entries of a damaged one can share a
/// value at every level, and would print without end.
const MAX_GROWTH: usize = 16;

pub fn print(document: &[u8], out: &mut String) -> CursorResult<()> {
    match document.split_first() {
        Some((kind, data)) => value(*kind, Cursor(data), 0, out),
        // What INSERT IGNORE leaves in a NOT NULL column.
        None => literal(0, out),
    }
}

fn value(kind: u8, mut data: Cursor, depth: usize, out: &mut String) -> CursorResult<()> {
    match kind {
        0..=3 if depth <= MAX_DEPTH => container(kind, data.0, depth, out)?,
        4 => literal(data.byte()?, out)?,
        5 | 7 | 9 => _ = write!(out, "{}", data.signed(1 << ((kind - 3) / 2))?),
        6 | 8 | 10 => _ = write!(out, "{}", data.little(1 << ((kind - 4) / 2))?),
        11 => double(f64::from_le_bytes(data.array()?), out)?,
        12 => string(utf8(variable_bytes(&mut data)?)?, out)?,
        15 => opaque(data.byte()?, Cursor(variable_bytes(&mut data)?), out)?,
        _ => return Err(Malformed),
    }
    Ok(())
}

/// An object or an array: a count, a size, an entry for each key, then one for each value.
fn container(kind: u8, data: &[u8], depth: usize, out: &mut String) -> CursorResult<()> {
    let (is_object, width) = (kind < 2, if kind & 1 == 1 { 4 } else { 2 });
    let at = |offset: u64| data.get(offset as usize..).map(Cursor).ok_or(Malformed);
    let mut entries = Cursor(data);
    let count = entries.little(width)? as usize;
    entries.take(width)?;
    let mut keys = Cursor(entries.take(if is_object { count * (width + 2) } else { 0 })?);
    out.push(if is_object { '{' } else { '[' });
    let limit = out.len() + MAX_GROWTH * data.len();
    for index in 0..count {
        if out.len() > limit {
            return Err(Malformed);
        }
        out.push_str(if index > 0 { ", " } else { "" });
        if is_object {
            let mut key = at(keys.little(width)?)?;
            string(utf8(key.take(keys.little(2)? as usize)?)?, out)?;
            out.push_str(": ");
        }
        let (kind, mut entry) = (entries.byte()?, Cursor(entries.take(width)?));
        let inlined = matches!((kind, width), (4..=6, _) | (7 | 8, 4));
        let data = if inlined { entry } else { at(entry.little(width)?)? };
        value(kind, data, depth + 1, out)?;
    }
    out.push(if is_object { '}' } else { ']' });
    Ok(())
}

fn literal(code: u8, out: &mut String) -> CursorResult<()> {
    out.push_str(["null", "true", "false"].get(usize::from(code)).ok_or(Malformed)?);
    Ok(())
}

fn string(text: &str, out: &mut String) -> CursorResult<()> {
    out.push_str(&serde_json::to_string(text).map_err(|_| Malformed)?);
    Ok(())
}

/// Follows the server's `my_gcvt`: the shortest digits, with an exponent only far from one.
fn double(number: f64, out: &mut String) -> CursorResult<()> {
    let (plain, scientific) = (number.to_string(), format!("{number:e}"));
    let (_, exponent) = scientific.split_once('e').ok_or(Malformed)?;
    let exponent: i32 = exponent.parse().map_err(|_| Malformed)?;
    _ = match plain.contains('.') {
        true if exponent >= -15 => write!(out, "{plain}"),
        false if exponent < 15 => write!(out, "{plain}.0"),
        _ => write!(out, "{scientific}"),
    };
    Ok(())
}

/// A value of an SQL type that JSON lacks.
fn opaque(column_type: u8, mut data: Cursor, out: &mut String) -> CursorResult<()> {
    match column_type {
        246 => {
            let (precision, scale) = (data.byte()?, data.byte()?);
            return decimal::print(&mut data, precision, scale, out);
        }
        10 => _ = write!(out, "\"{}\"", Civil::unpack(data.signed(8)?).date_text()),
        7 | 12 => _ = write!(out, "\"{}\"", Civil::unpack(data.signed(8)?)),
        11 => _ = write!(out, "\"{}\"", MysqlTime::unpack(data.signed(8)?)),
        253 => return string(utf8(data.0)?, out),
        _ => {
            let mut lines = data.0.chunks(57).map(|line| BASE64_STANDARD.encode(line));
            return string(&format!("base64:type{column_type}:{}", lines.join("\n")), out);
        }
    }
    Ok(())
}

/// Bytes that follow their length, which is written seven bits at a time.
fn variable_bytes<'a>(data: &mut Cursor<'a>) -> CursorResult<&'a [u8]> {
    let mut length = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = data.byte()?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return data.take(length);
        }
    }
    Err(Malformed)
}
