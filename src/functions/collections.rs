//! Functions of arrays and maps.

use datafusion::arrow::array::{ArrayRef, AsArray, Int32Array, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, exec_err, internal_err};
use datafusion::functions::core::nullif;
use datafusion::functions_nested::array_has::array_has_udf;
use datafusion::functions_nested::concat::array_concat;
use datafusion::functions_nested::make_array::make_array_udf;
use datafusion::functions_nested::map_keys::map_keys_udf;
use datafusion::functions_nested::position::array_position_udf;
use datafusion::functions_nested::range::gen_series_udf;
use datafusion::functions_nested::sort::array_sort_udf;
use datafusion::logical_expr::{Expr, lit};
use datafusion_spark::function::{array, map};

use super::call::{Call, Row};
use super::overload::FunctionBody::{Derives, Gives, Means, Spark};
use super::overload::TypeFamily::{self, Any, Boolean, Integer, Map};
use super::overload::{Overload, PlannedCall, overload};

pub fn overloads() -> Vec<Overload> {
    const ARRAY: TypeFamily = TypeFamily::Array;
    let integers = |bounds: Vec<Expr>| sequence(bounds, |step| lit(i64::from(step)));
    let days =
        |bounds: Vec<Expr>| sequence(bounds, |step| lit(ScalarValue::new_interval_mdn(0, step, 0)));
    vec![
        overload("array", &[Any], Means(|items| make_array_udf().call(items)))
            .optional(1)
            .repeating(),
        overload("concat", &[ARRAY], Means(array_concat)).repeating().only_with_an_array(),
        overload("size array_size", &[ARRAY], Gives(DataType::Int32, size)),
        overload("size", &[Map], Gives(DataType::Int32, size)),
        overload("element_at try_element_at", &[ARRAY, Integer], Derives(item_type, element_at)),
        overload("get", &[ARRAY, Integer], Derives(item_type, get)),
        overload("slice", &[ARRAY, Integer, Integer], Spark(array::slice())),
        overload("array_contains", &[ARRAY, Any], Means(contains)),
        overload("sequence", &[Integer, Integer, Integer], Means(integers)).optional(1),
        overload(
            "sequence",
            &[TypeFamily::Date, TypeFamily::Date, TypeFamily::Temporal],
            Means(days),
        )
        .optional(1),
        overload("sort_array", &[ARRAY, Boolean], Means(sort_array)).optional(1),
        overload("map_contains_key", &[Map, Any], Means(map_contains_key)),
        overload("map_from_arrays", &[ARRAY, ARRAY], Spark(map::map_from_arrays())),
        overload("map_from_entries", &[ARRAY], Spark(map::map_from_entries())),
    ]
}

/// Where a row's items begin among those of all rows, and how many it has.
fn span(row: Row) -> (i64, i64) {
    let values = &row.call.arguments[0];
    let ends = match values.as_map_opt() {
        Some(maps) => maps.value_offsets(),
        None => values.as_list::<i32>().value_offsets(),
    };
    (ends[row.index].into(), (ends[row.index + 1] - ends[row.index]).into())
}

fn size(call: &Call) -> Result<ArrayRef> {
    call.each::<Int32Array, _>(|row| Ok(Some(span(row).1 as i32)))
}

fn item_type(call: &PlannedCall) -> Result<DataType> {
    match &call.types[0] {
        DataType::List(item) => Ok(item.data_type().clone()),
        other => internal_err!("{other} is not an array"),
    }
}

/// One item of each array, by a place that counts from 0. There is NULL outside the array.
fn pick(call: &Call, place: fn(i64, i64) -> Result<i64>) -> Result<ArrayRef> {
    let places = call.each::<UInt32Array, _>(|row| {
        let (start, length) = span(row);
        let place = place(row.integer(1), length)?;
        Ok((0..length).contains(&place).then(|| (start + place) as u32))
    })?;
    Ok(take(call.arguments[0].as_list::<i32>().values(), &places, None)?)
}

fn element_at(call: &Call) -> Result<ArrayRef> {
    pick(call, |index, length| match index {
        0 => exec_err!("element_at counts from 1, or from -1 at the end: get counts from 0"),
        1.. => Ok(index - 1),
        _ => Ok(length + index),
    })
}

fn get(call: &Call) -> Result<ArrayRef> {
    pick(call, |index, _| Ok(index))
}

/// As for IN, the answer is unknown where a NULL item might have been the value.
fn contains(arguments: Vec<Expr>) -> Expr {
    let first_null = array_position_udf().call(vec![arguments[0].clone(), lit(ScalarValue::Null)]);
    let unless_null = nullif().call(vec![first_null.is_not_null(), lit(true)]);
    array_has_udf().call(arguments).or(unless_null)
}

/// Without a step, it counts up or down to its end.
fn sequence(mut arguments: Vec<Expr>, step: fn(i32) -> Expr) -> Expr {
    if let [first, last] = &arguments[..] {
        let rises = first.clone().lt_eq(last.clone());
        arguments.push(super::values::choice(rises, step(1), step(-1)));
    }
    gen_series_udf().call(arguments)
}

/// NULLs count as the smallest items.
fn sort_array(arguments: Vec<Expr>) -> Expr {
    let sorted =
        |order, nulls| array_sort_udf().call(vec![arguments[0].clone(), lit(order), lit(nulls)]);
    let (ascending, descending) = (sorted("ASC", "NULLS FIRST"), sorted("DESC", "NULLS LAST"));
    match arguments.get(1) {
        Some(ascends) => super::values::choice(ascends.clone(), ascending, descending),
        None => ascending,
    }
}

fn map_contains_key(mut arguments: Vec<Expr>) -> Expr {
    arguments[0] = map_keys_udf().call(vec![arguments[0].clone()]);
    array_has_udf().call(arguments)
}
