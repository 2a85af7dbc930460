//! Functions of regular expressions, which are read as Java reads them.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, ListBuilder, MapBuilder, MapFieldNames, StringArray,
    StringBuilder,
};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use indexmap::IndexMap;
use regex::{Captures, Regex};

use super::call::{Call, Compiled, Row};
use super::overload::FunctionBody::Gives;
use super::overload::TypeFamily::{Digits, Integer, Text};
use super::overload::{Overload, overload};

pub fn overloads() -> Vec<Overload> {
    use DataType::{Boolean, Utf8};
    let texts = |kernel| Gives(DataType::new_list(Utf8, true), kernel);
    let map = map_builder().finish().data_type().clone();
    vec![
        overload("split", &[Digits, Text, Integer], texts(split)).optional(1),
        overload("str_to_map", &[Text, Text, Text], Gives(map, str_to_map)).optional(2),
        overload("regexp_extract", &[Digits, Text, Integer], Gives(Utf8, extract)).optional(1),
        overload("regexp_extract_all", &[Digits, Text, Integer], texts(extract_all)).optional(1),
        overload("regexp_substr", &[Digits, Text], Gives(Utf8, first_match)),
        overload("rlike regexp", &[Digits, Text], Gives(Boolean, is_match)),
    ]
}

/// Java's classes hold only ASCII characters, where those of the `regex` crate hold all scripts.
fn compile(pattern: &str) -> Result<Regex> {
    let (mut translated, mut rest) = (String::new(), pattern);
    while let Some((before, escape)) = rest.split_once('\\') {
        translated += before;
        let (letter, after) = escape.split_at(escape.chars().next().map_or(0, char::len_utf8));
        rest = after;
        match letter {
            "d" => translated += "[[:digit:]]",
            "D" => translated += "[[:^digit:]]",
            "w" => translated += "[[:word:]]",
            "W" => translated += "[[:^word:]]",
            "s" => translated += "[[:space:]]",
            "S" => translated += "[[:^space:]]",
            // The crate would take these for the edges of a word.
            "<" | ">" => translated += letter,
            "Q" => {
                let quoted;
                (quoted, rest) = after.split_once("\\E").unwrap_or((after, ""));
                translated += &regex::escape(quoted);
            }
            _ => translated.extend(["\\", letter]),
        }
    }
    Regex::new(&(translated + rest)).map_err(|error| {
        let cause = error.to_string();
        let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
        exec_datafusion_err!("cannot use the regular expression '{pattern}': {cause}")
    })
}

/// An array of strings for each row, from its text and its expression.
fn each_list<'a>(
    call: &'a Call,
    items: impl Fn(Row<'a>, &Regex) -> Result<Vec<&'a str>>,
) -> Result<ArrayRef> {
    let (mut lists, mut compiled) = (ListBuilder::new(StringBuilder::new()), Compiled::by(compile));
    for row in call.rows() {
        match row {
            Some(row) => {
                lists.append_value(items(row, compiled.get(row.text(1))?)?.into_iter().map(Some))
            }
            None => lists.append_null(),
        }
    }
    Ok(Arc::new(lists.finish()))
}

/// The parts of a text between the matches, up to `most` of them.
fn parts<'a>(text: &'a str, separator: &Regex, most: usize) -> Vec<&'a str> {
    // An empty match makes no part at the start. Nor does the empty pattern at the end.
    let separators = separator.find_iter(text).filter(|found| {
        found.end() > 0 && (found.start() < text.len() || !separator.as_str().is_empty())
    });
    let (mut parts, mut start) = (Vec::new(), 0);
    for found in separators.take(most - 1) {
        parts.push(&text[start..found.start()]);
        start = found.end();
    }
    parts.push(&text[start..]);
    parts
}

fn split(call: &Call) -> Result<ArrayRef> {
    each_list(call, |row, separator| {
        let most = usize::try_from(row.integer_or(2, 0)).ok().filter(|most| *most > 0);
        Ok(parts(row.text(0), separator, most.unwrap_or(usize::MAX)))
    })
}

fn map_builder() -> MapBuilder<StringBuilder, StringBuilder> {
    let (entry, key, value) = ("entries".into(), "key".into(), "value".into());
    MapBuilder::new(
        Some(MapFieldNames { entry, key, value }),
        StringBuilder::new(),
        StringBuilder::new(),
    )
}

/// Of two values for one key, the later is kept.
fn str_to_map(call: &Call) -> Result<ArrayRef> {
    let (mut maps, mut compiled) = (map_builder(), Compiled::by(compile));
    for row in call.rows() {
        if let Some(row) = row {
            let given_or = |at, default| if row.has(at) { row.text(at) } else { default };
            let pairs = parts(row.text(0), compiled.get(given_or(1, ","))?, usize::MAX);
            let separator = compiled.get(given_or(2, ":"))?;
            let pairs = pairs.into_iter().map(|pair| parts(pair, separator, 2));
            let entries: IndexMap<_, _> = pairs.map(|it| (it[0], it.get(1).copied())).collect();
            maps.keys().extend(entries.keys().map(Some));
            maps.values().extend(entries.into_values());
        }
        maps.append(row.is_some())?;
    }
    Ok(Arc::new(maps.finish()))
}

/// The group that a row asks for. By default it is the first, or the whole match if there is none.
fn group(row: Row, expression: &Regex) -> Result<usize> {
    let last = expression.captures_len() - 1;
    let asked = row.integer_or(2, last.min(1) as i64);
    match usize::try_from(asked) {
        Ok(group) if group <= last => Ok(group),
        _ => exec_err!("'{}' has the groups 0 to {last}, and no group {asked}", row.text(1)),
    }
}

fn text_of<'a>(found: &Captures<'a>, group: usize) -> &'a str {
    found.get(group).map_or("", |group| group.as_str())
}

fn extract(call: &Call) -> Result<ArrayRef> {
    let mut compiled = Compiled::by(compile);
    call.each::<StringArray, _>(|row| {
        let expression = compiled.get(row.text(1))?;
        let group = group(row, expression)?;
        Ok(Some(expression.captures(row.text(0)).map_or("", |found| text_of(&found, group))))
    })
}

fn extract_all(call: &Call) -> Result<ArrayRef> {
    each_list(call, |row, expression| {
        let group = group(row, expression)?;
        Ok(expression.captures_iter(row.text(0)).map(|found| text_of(&found, group)).collect())
    })
}

fn first_match(call: &Call) -> Result<ArrayRef> {
    let mut compiled = Compiled::by(compile);
    call.each::<StringArray, _>(|row| {
        let found = compiled.get(row.text(1))?.find(row.text(0));
        Ok(found.map(|found| found.as_str()).filter(|found| !found.is_empty()))
    })
}

fn is_match(call: &Call) -> Result<ArrayRef> {
    let mut compiled = Compiled::by(compile);
    call.each::<BooleanArray, _>(|row| Ok(Some(compiled.get(row.text(1))?.is_match(row.text(0)))))
}
