//! Functions on VARIANT, as Spark has them.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, BinaryArray, BooleanArray, StringArray, new_null_array,
};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err, plan_err};
use itertools::Itertools;
use parquet_variant::Variant;
use parquet_variant_compute::VariantArrayBuilder;

use super::call::{Call, Compiled};
use super::json::{PathStep, path};
use super::overload::FunctionBody::{Derives, Gives};
use super::overload::{Overload, PlannedCall, TypeFamily, overload};
use crate::format::arrow::in_zone;
use crate::format::cast::strict_cast;
use crate::format::fit::fit_in_zone;
use crate::format::types::{DataField, TypeKind};
use crate::format::variant::{self, arrow_type, from_json, to_json};

pub fn overloads() -> Vec<Overload> {
    use TypeFamily::{Text, Variant};
    let getters = "variant_get try_variant_get";
    vec![
        overload("parse_json try_parse_json", &[Text], Gives(arrow_type(), parse)),
        overload(getters, &[Variant, Text], Gives(arrow_type(), get)),
        overload(getters, &[Variant, Text, Text], Derives(result_type, get)),
        overload("is_variant_null", &[Variant], Gives(DataType::Boolean, is_null)),
    ]
}

fn is_lenient(call: &Call) -> bool {
    call.name().starts_with("try_")
}

fn parse(call: &Call) -> Result<ArrayRef> {
    from_json(call.arguments[0].as_string::<i32>().iter(), |_, error| match is_lenient(call) {
        true => Ok(()),
        false => exec_err!(
            "parse_json cannot read a text, as {}: try_parse_json gives NULL for it",
            error.message()
        ),
    })
}

fn is_null(call: &Call) -> Result<ArrayRef> {
    let is_null = |row| Ok(Some(variant::value(&call.arguments[0], row)? == Some(Variant::Null)));
    Ok(Arc::new((0..call.rows).map(is_null).collect::<Result<BooleanArray>>()?))
}

fn named_type(name: Option<&str>) -> Result<TypeKind> {
    let Some(name) = name else {
        return plan_err!("the type of variant_get must be a constant, such as 'bigint'");
    };
    let spelling = match name.trim().to_lowercase().as_str() {
        "long" => "bigint",
        "short" => "smallint",
        "byte" => "tinyint",
        "real" => "float",
        "varchar" | "text" => "string",
        "binary" => "bytes",
        "timestamp_ntz" => "timestamp",
        _ => name,
    };
    match spelling.parse::<crate::format::types::DataType>() {
        Ok(parsed) if parsed.kind != TypeKind::Blob => Ok(parsed.kind),
        _ => plan_err!(
            "variant_get cannot give a value of the type '{name}': name a type such as 'bigint' or 'string', and a path that leads to one"
        ),
    }
}

fn result_type(call: &PlannedCall) -> Result<DataType> {
    let arrow = named_type(call.text(2))?.nullable().to_nested_arrow();
    Ok(call.zone.as_ref().map_or(arrow.clone(), |zone| in_zone(&arrow, zone)))
}

/// What a path does not lead to is NULL.
fn get(call: &Call) -> Result<ArrayRef> {
    let (mut paths, mut found) = (Compiled::by(path), Vec::new());
    for row in call.rows() {
        let Some(row) = row else {
            found.push(None);
            continue;
        };
        let steps = paths.get(row.text(1))?;
        if steps.iter().any(|step| matches!(step, PathStep::EveryItem)) {
            return exec_err!("the path of {} cannot have [*]: give an index", call.name());
        }
        found.push(
            variant::value(&call.arguments[0], row.index)?
                .and_then(|root| steps.iter().try_fold(root, member)),
        );
    }
    if variant::is_variant(call.returns()) {
        let mut builder = VariantArrayBuilder::new(found.len());
        for value in found {
            match value {
                Some(value) => builder.append_variant(value),
                None => builder.append_null(),
            }
        }
        return variant::finish(builder);
    }
    let kind = named_type(
        call.arguments[2].as_string::<i32>().iter().next().flatten().or(Some("string")),
    )?;
    strict_cast(&converted(&found, kind, call)?, call.returns())
}

fn member<'m, 'v>(value: Variant<'m, 'v>, step: &PathStep) -> Option<Variant<'m, 'v>> {
    match (value, step) {
        (Variant::Object(object), PathStep::Key(key)) => object.get(key),
        (Variant::List(list), PathStep::Index(index)) => list.get(*index),
        _ => None,
    }
}

/// Converts through text, so that a value fits a type just if it would fit a column of that type.
fn converted(values: &[Option<Variant>], kind: TypeKind, call: &Call) -> Result<ArrayRef> {
    let texts =
        values.iter().map(|value| value.as_ref().map_or(Ok(None), |value| text(value, &kind)));
    let texts: ArrayRef = match kind.is_binary() {
        true => {
            let bytes = texts.zip(values).map(|(text, value)| match value {
                Some(Variant::Binary(bytes)) => Ok(Some(bytes.to_vec())),
                _ => Ok(text?.map(String::into_bytes)),
            });
            Arc::new(bytes.collect::<Result<BinaryArray>>()?)
        }
        false => Arc::new(texts.collect::<Result<StringArray>>()?),
    };
    let (field, zone) = (DataField::new(0, call.name(), kind.nullable()), call.zone.to_string());
    let fit = |values: &ArrayRef| fit_in_zone(values, &field, &zone);
    if let Ok(all) = fit(&texts) {
        return Ok(all);
    }
    let one = |row: usize| match fit(&texts.slice(row, 1)) {
        Err(_) if is_lenient(call) => Ok(new_null_array(&field.data_type.to_arrow(), 1)),
        Err(_) => {
            let value = values[row].as_ref().map(to_json).transpose()?.unwrap_or_default();
            exec_err!(
                "the VARIANT {value:.80} is no {}: try_variant_get and TRY_CAST give NULL for it",
                field.data_type
            )
        }
        Ok(value) => Ok(value),
    };
    let each: Vec<_> = (0..texts.len()).map(one).try_collect()?;
    Ok(concat(&each.iter().map(AsRef::as_ref).collect_vec())?)
}

/// As in a cast, a number loses its fraction as an integer, and a boolean is 0 or 1 as a number.
fn text(value: &Variant, kind: &TypeKind) -> Result<Option<String>> {
    let is_number =
        kind.is_integer() || kind.is_float() || matches!(kind, TypeKind::Decimal { .. });
    let json = match value {
        Variant::Null => return Ok(None),
        _ if let Some(text) = value.as_string() => return Ok(Some(text.to_owned())),
        Variant::BooleanTrue | Variant::BooleanFalse if is_number => {
            u8::from(*value == Variant::BooleanTrue).to_string()
        }
        Variant::Double(number) if kind.is_integer() => (number.trunc() + 0.0).to_string(),
        Variant::Float(number) if kind.is_integer() => (number.trunc() + 0.0).to_string(),
        _ => to_json(value)?,
    };
    Ok(Some(match (value, json.parse::<f64>()) {
        (Variant::Object(_) | Variant::List(_), _) => json,
        (_, Ok(number)) if *kind == TypeKind::Boolean => (number != 0.0).to_string(),
        (_, Ok(_)) if kind.is_integer() => json.split('.').next().unwrap_or_default().to_owned(),
        _ => json.trim_matches('"').to_owned(),
    }))
}
