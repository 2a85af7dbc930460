//! Functions of JSON text. A number keeps its digits, and text that is not JSON gives NULL.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, Int32Array, StringArray};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::arrow::json::writer::{EncoderOptions, make_encoder};
use datafusion::common::{Result, exec_err};
use regex::Regex;
use serde_json::value::RawValue;

use super::call::{Call, Compiled};
use super::overload::FunctionBody::Gives;
use super::overload::TypeFamily::{Any, Text};
use super::overload::{Overload, overload};
use crate::format::variant::VariantEncoders;

/// Limits the work of one path, since each step parses the JSON below it once more.
const MAX_STEPS: usize = 128;

pub fn overloads() -> Vec<Overload> {
    use DataType::{Boolean, Int32, Utf8};
    let finding = |name, kernel| overload(name, &[Text, Text], Gives(Utf8, kernel));
    vec![
        finding("get_json_object", |call| each_found(call, |_| true)),
        finding("json_value", |call| each_found(call, |json| !json.starts_with(['{', '[']))),
        finding("json_query", |call| each_found(call, |json| json.starts_with(['{', '[']))),
        overload("json_exists", &[Text, Text], Gives(Boolean, exists)),
        overload("json_array_length", &[Text], Gives(Int32, array_length)),
        overload("to_json", &[Any], Gives(Utf8, to_json)),
    ]
}

pub(super) enum PathStep {
    Key(String),
    Index(usize),
    EveryItem,
}

pub(super) fn path(text: &str) -> Result<Vec<PathStep>> {
    static STEP: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r#"^(?:\."([^"]*)"|\.([^.\[*][^.\[]*)|\['([^']*)'\]|\["([^"]*)"\]|\[([0-9]+|\*)\])"#,
        )
        .expect("the expression is well formed")
    });
    let malformed = || exec_err!("'{text}' is no JSON path such as $.a[0].b, $['a b'] or $.a[*].b");
    // Both of Flink's modes give NULL for what is missing.
    let bare = ["lax ", "strict "].iter().find_map(|mode| text.strip_prefix(mode)).unwrap_or(text);
    let Some(mut rest) = bare.strip_prefix('$') else { return malformed() };
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let Some(found) = STEP.captures(rest) else { return malformed() };
        let (whole, [part]) = found.extract();
        steps.push(match found.get(5) {
            None => PathStep::Key(part.to_owned()),
            Some(_) if part == "*" => PathStep::EveryItem,
            Some(_) => PathStep::Index(part.parse().unwrap_or(usize::MAX)),
        });
        if steps.len() > MAX_STEPS {
            return exec_err!("a JSON path may have at most {MAX_STEPS} steps");
        }
        rest = &rest[whole.len()..];
    }
    Ok(steps)
}

fn items(json: &str) -> Option<Vec<&RawValue>> {
    serde_json::from_str(json).ok()
}

/// What a path leads to.
enum JsonMatch<'a> {
    One(&'a str),
    /// The JSON of each value below a `[*]`.
    Each(Vec<String>),
}

impl JsonMatch<'_> {
    fn json(self) -> String {
        match self {
            Self::One(json) => compact(json),
            Self::Each(values) => format!("[{}]", values.join(",")),
        }
    }
}

fn find<'a>(json: &'a str, path: &[PathStep]) -> Option<JsonMatch<'a>> {
    match path {
        [] => Some(JsonMatch::One(serde_json::from_str::<&RawValue>(json).ok()?.get())),
        [PathStep::Key(key), rest @ ..] => {
            let members: HashMap<String, &RawValue> = serde_json::from_str(json).ok()?;
            find(members.get(key).copied()?.get(), rest)
        }
        [PathStep::Index(index), rest @ ..] => find(items(json)?.get(*index).copied()?.get(), rest),
        [PathStep::EveryItem, rest @ ..] => {
            let mut values = Vec::new();
            for found in items(json)?.into_iter().filter_map(|item| find(item.get(), rest)) {
                match (found, rest) {
                    (JsonMatch::Each(inner), [PathStep::EveryItem, ..]) => values.extend(inner),
                    (JsonMatch::One("null"), [.., PathStep::Key(_)]) => {}
                    (found, _) => values.push(found.json()),
                }
            }
            (!values.is_empty()).then_some(JsonMatch::Each(values))
        }
    }
}

/// The same JSON without the space between its tokens.
fn compact(json: &str) -> String {
    let (mut in_string, mut is_escaped) = (false, false);
    let keeps = |letter: &char| {
        in_string ^= *letter == '"' && !is_escaped;
        is_escaped = *letter == '\\' && !is_escaped;
        in_string || !letter.is_ascii_whitespace()
    };
    json.chars().filter(keeps).collect()
}

fn each_found(call: &Call, is_wanted: fn(&str) -> bool) -> Result<ArrayRef> {
    let mut paths = Compiled::by(path);
    call.each::<StringArray, _>(|row| {
        let json = match find(row.text(0), paths.get(row.text(1))?) {
            None | Some(JsonMatch::One("null")) => None,
            Some(JsonMatch::One(json)) if json.starts_with('"') => {
                return Ok(serde_json::from_str::<String>(json).ok().filter(|_| is_wanted(json)));
            }
            // Spark puts no array around a lone match.
            Some(JsonMatch::Each(mut values))
                if values.len() == 1 && call.name() != "json_query" =>
            {
                values.pop()
            }
            Some(found) => Some(found.json()),
        };
        Ok(json.filter(|json| is_wanted(json)))
    })
}

fn exists(call: &Call) -> Result<ArrayRef> {
    let mut paths = Compiled::by(path);
    call.each::<BooleanArray, _>(|row| {
        let found = find(row.text(0), paths.get(row.text(1))?);
        Ok(Some(!matches!(found, None | Some(JsonMatch::One("null")))))
    })
}

fn array_length(call: &Call) -> Result<ArrayRef> {
    call.each::<Int32Array, _>(|row| Ok(items(row.text(0)).map(|items| items.len() as i32)))
}

fn to_json(call: &Call) -> Result<ArrayRef> {
    let values = &call.arguments[0];
    let field = Arc::new(Field::new("value", values.data_type().clone(), true));
    // As in Spark, a map keeps a key whose value is NULL, and a ROW drops such a field.
    let is_map = matches!(values.data_type(), DataType::Map(..));
    let options = EncoderOptions::default()
        .with_explicit_nulls(is_map)
        .with_encoder_factory(Arc::new(VariantEncoders));
    let mut encoder = make_encoder(&field, values.as_ref(), &options)?;
    call.each::<StringArray, _>(|row| {
        let mut json = Vec::new();
        encoder.encode(row.index, &mut json);
        Ok(String::from_utf8(json).ok())
    })
}
