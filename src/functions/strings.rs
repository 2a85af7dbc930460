//! Functions of text and bytes.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Int32Array, StringArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};
use datafusion::functions::string::{ends_with, lower, repeat, starts_with, upper};
use datafusion::functions::unicode::character_length;
use datafusion::logical_expr::lit;
use datafusion_spark::function::{hash, math, string};
use itertools::Itertools;

use super::call::{Call, Row};
use super::overload::FunctionBody::{Gives, Means, Spark};
use super::overload::TypeFamily::{Any, Bytes, Digits, Integer, SmallInteger, Text, TextOrInteger};
use super::overload::{Overload, overload};
use crate::format::cast::strict_cast;

pub fn overloads() -> Vec<Overload> {
    use DataType::{Binary, Int32, Utf8};
    vec![
        overload("lcase", &[Text], Means(|text| lower().call(text))),
        overload("ucase", &[Text], Means(|text| upper().call(text))),
        overload("len", &[Text], Means(|text| character_length().call(text))),
        overload("startswith", &[Text, Text], Means(|texts| starts_with().call(texts))),
        overload("endswith", &[Text, Text], Means(|texts| ends_with().call(texts))),
        overload("locate", &[Text, Digits, Integer], Gives(Int32, locate)).optional(1),
        overload("split_index", &[Digits, Text, Integer], Gives(Utf8, split_index)),
        overload("concat_ws", &[Text, Any], Gives(Utf8, concat_ws))
            .repeating()
            .only_with_an_array(),
        overload("base64 to_base64", &[Bytes], Gives(Utf8, to_base64)),
        overload("unbase64", &[Text], Gives(Binary, from_base64)),
        overload("from_base64", &[Text], Gives(Utf8, from_base64)),
        overload("char", &[Integer], Spark(string::char())),
        overload(
            "space",
            &[Integer],
            Means(|count| repeat().call([vec![lit(" ")], count].concat())),
        ),
        overload("soundex", &[Text], Spark(string::soundex())),
        // Only text and integers are taken, since `datafusion-spark` rounds a fraction otherwise
        // than Java, and prints a date as a number.
        overload("format_string printf", &[Text, TextOrInteger], Spark(string::format_string()))
            .optional(1)
            .repeating(),
        overload("hex", &[Integer], Spark(math::hex())),
        overload("hex", &[Bytes], Spark(math::hex())),
        overload("unhex", &[Text], Spark(math::unhex())),
        overload("bin", &[Integer], Spark(math::bin())),
        overload("crc32", &[Bytes], Spark(hash::crc32())),
        overload("sha1 sha", &[Bytes], Spark(hash::sha1())),
        overload("sha2", &[Bytes, SmallInteger], Spark(hash::sha2())),
    ]
}

fn locate(call: &Call) -> Result<ArrayRef> {
    let position = |row: Row| {
        let (part, text) = (row.text(0), row.text(1));
        let skipped = usize::try_from(row.integer_or(2, 1).checked_sub(1)?).ok()?;
        if part.is_empty() {
            return Some(1);
        }
        let (start, _) = text.char_indices().nth(skipped)?;
        Some(text[..start + text[start..].find(part)?].chars().count() as i32 + 1)
    };
    call.each::<Int32Array, _>(|row| Ok(Some(position(row).unwrap_or(0))))
}

fn split_index(call: &Call) -> Result<ArrayRef> {
    call.each::<StringArray, _>(|row| {
        if row.text(1).is_empty() {
            return exec_err!("the separator of split_index must not be empty");
        }
        let index = usize::try_from(row.integer(2)).ok().filter(|_| !row.text(0).is_empty());
        Ok(index.and_then(|index| row.text(0).split(row.text(1)).nth(index)))
    })
}

/// Each item of an array counts as an argument, and NULLs are left out.
fn concat_ws(call: &Call) -> Result<ArrayRef> {
    let as_text = |values: &ArrayRef| match values.data_type() {
        DataType::List(_) | DataType::LargeList(_) | DataType::FixedSizeList(..) => {
            strict_cast(values, &DataType::new_list(DataType::Utf8, true))
        }
        _ => strict_cast(values, &DataType::Utf8),
    };
    let arguments: Vec<_> = call.arguments[1..].iter().map(as_text).try_collect()?;
    let joined = |(row, separator): (usize, Option<&str>)| {
        let mut parts = Vec::new();
        for values in arguments.iter().filter(|values| values.is_valid(row)) {
            let (texts, range) = match values.as_list_opt::<i32>() {
                Some(lists) => {
                    let ends = lists.value_offsets();
                    (lists.values(), ends[row] as usize..ends[row + 1] as usize)
                }
                None => (values, row..row + 1),
            };
            let texts = texts.as_string::<i32>();
            parts.extend(range.filter(|at| texts.is_valid(*at)).map(|at| texts.value(at)));
        }
        Some(parts.join(separator?))
    };
    let separators = call.arguments[0].as_string::<i32>();
    Ok(Arc::new(separators.iter().enumerate().map(joined).collect::<StringArray>()))
}

fn to_base64(call: &Call) -> Result<ArrayRef> {
    let values = call.arguments[0].as_binary::<i32>();
    call.each::<StringArray, _>(|row| Ok(Some(STANDARD.encode(values.value(row.index)))))
}

/// Line breaks are skipped, since Spark puts them into the Base64 that it writes.
fn from_base64(call: &Call) -> Result<ArrayRef> {
    let bytes = call.each::<BinaryArray, _>(|row| {
        match STANDARD_NO_PAD.decode(row.text(0).replace(['\r', '\n'], "").trim_end_matches('=')) {
            Ok(bytes) => Ok(Some(bytes)),
            Err(cause) => exec_err!("{} was given text that is not Base64: {cause}", call.name()),
        }
    })?;
    strict_cast(&bytes, call.returns())
}
