//! Turns a user's values into a column's, or says which one does not fit.
//!
//! Digits beyond a decimal's scale are rounded and those beyond a time's precision are cut, as in
//! SQL. Nothing else changes silently: no value becomes NULL, wraps around or is shortened.
//!
//! This file walks arrays, maps and rows, and checks NOT NULL. [`scalar`] converts the values in
//! them.

mod scalar;

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, StringArray, StructArray, new_null_array,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType as ArrowType;
use datafusion::common::{Result, ScalarValue, exec_err};

use super::arrow::in_zone;
use super::cast::nested;
use super::types::{DataField, DataType, TypeKind};
use super::variant;

/// `array` may have any Arrow type. The result has the column's.
pub fn fit(array: &ArrayRef, column: &DataField) -> Result<ArrayRef> {
    fit_required(array, &column.data_type, &column.data_type.to_arrow(), &column.name)
}

/// Like [`fit`], but where the column holds instants, a time without an offset is one in `zone`.
pub fn fit_in_zone(array: &ArrayRef, column: &DataField, zone: &str) -> Result<ArrayRef> {
    let local = in_zone(&column.data_type.to_arrow(), zone);
    fit(&fit_required(array, &column.data_type, &local, &column.name)?, column)
}

/// The column's DEFAULT, if it has one that is not NULL.
pub fn default_value(column: &DataField) -> Result<Option<ScalarValue>> {
    let Some(literal) =
        column.default_value.as_deref().filter(|text| !text.eq_ignore_ascii_case("null"))
    else {
        return Ok(None);
    };
    let unquoted =
        |text: &str| Some(text.strip_prefix('\'')?.strip_suffix('\'')?.replace("''", "'"));
    let bytes = literal
        .strip_prefix(['x', 'X'])
        .and_then(unquoted)
        .and_then(|digits| hex::decode(digits).ok());
    let value: ArrayRef = match bytes {
        Some(bytes) => Arc::new(BinaryArray::from_iter_values([bytes])),
        None => Arc::new(StringArray::from(vec![unquoted(literal).unwrap_or(literal.to_string())])),
    };
    let value =
        fit(&value, column).map_err(|error| error.context(format!("invalid DEFAULT {literal}")))?;
    ScalarValue::try_from_array(&value, 0).map(Some)
}

fn fit_required(
    array: &ArrayRef,
    data_type: &DataType,
    target: &ArrowType,
    path: &str,
) -> Result<ArrayRef> {
    let fitted = fit_values(array, &data_type.kind, target, path)?;
    if !data_type.nullable && fitted.null_count() > 0 {
        return null_refused(path);
    }
    Ok(fitted)
}

fn null_refused<T>(path: &str) -> Result<T> {
    exec_err!(
        "column {path} is NOT NULL, and cannot take a NULL: supply a value, as with coalesce, or leave the row out"
    )
}

fn mismatch<T>(array: &dyn Array, kind: &TypeKind, path: &str) -> Result<T> {
    let source = DataType::from_arrow(array.data_type(), true)
        .map_or(array.data_type().to_string(), |source| source.to_string());
    exec_err!("column {path} is {kind}, and cannot take a value of type {source}")
}

fn fit_values(
    array: &ArrayRef,
    kind: &TypeKind,
    target: &ArrowType,
    path: &str,
) -> Result<ArrayRef> {
    match (array.data_type(), kind) {
        (ArrowType::Dictionary(_, values), _) => {
            fit_values(&cast(array, values)?, kind, target, path)
        }
        (ArrowType::RunEndEncoded(_, values), _) => {
            fit_values(&cast(array, values.data_type())?, kind, target, path)
        }
        (source, _) if source != target && array.logical_null_count() == array.len() => {
            Ok(new_null_array(target, array.len()))
        }
        (source, TypeKind::Variant) if variant::may_be_variant(source) => variant::conform(array),
        (source, TypeKind::Variant) if source.is_string() => {
            exec_err!(
                "column {path} is VARIANT, and cannot take a string: write parse_json(…) around it"
            )
        }
        (source, _) if variant::is_variant(source) => {
            exec_err!(
                "column {path} is {kind}, and cannot take a VARIANT: use variant_get or to_json"
            )
        }
        (_, TypeKind::Lacking { .. }) if array.logical_null_count() == array.len() => {
            Ok(array.clone())
        }
        (source, TypeKind::Array(element)) if nested::element_of(source).is_some() => {
            nested::map_list(array, target, |values, target| {
                fit_required(values, element, target, &format!("{path}.element"))
            })
        }
        (ArrowType::Map(..), TypeKind::Map(key, value)) => {
            fit_map(array, &key.kind, value, target, path)
        }
        (ArrowType::Map(..), TypeKind::Multiset(key)) => {
            fit_map(array, &key.kind, &TypeKind::Int.not_null(), target, path)
        }
        (ArrowType::Struct(_), TypeKind::Row(fields)) => {
            fit_row(array.as_struct(), fields, target, path)
        }
        (source, _) if source.is_nested() || kind.is_nested() => mismatch(array, kind, path),
        _ => scalar::fit(array, kind, target, path),
    }
}

fn fit_map(
    array: &ArrayRef,
    key: &TypeKind,
    value: &DataType,
    target: &ArrowType,
    path: &str,
) -> Result<ArrayRef> {
    nested::map_entries(
        array,
        target,
        |keys, target| fit_required(keys, &key.clone().not_null(), target, &format!("{path}.key")),
        |values, target| fit_required(values, value, target, &format!("{path}.value")),
    )
}

fn fit_row(
    row: &StructArray,
    fields: &[DataField],
    target: &ArrowType,
    path: &str,
) -> Result<ArrayRef> {
    let sources = match_fields(&row.column_names(), fields, path)?;
    nested::build_row(row, target, |index, target| {
        let (field, path) = (&fields[index], format!("{path}.{}", fields[index].name));
        let values = match sources[index] {
            Some(source) => {
                fit_values(&nested::child(row, source)?, &field.data_type.kind, target, &path)?
            }
            None => new_null_array(target, row.len()),
        };
        if !field.data_type.nullable && values.null_count() > row.null_count() {
            return null_refused(&path);
        }
        Ok(values)
    })
}

/// For each field, the place of its value among `names`. Values go by name, or by position if no
/// name matches, as in `ROW(1, 'a')`.
fn match_fields(names: &[&str], fields: &[DataField], path: &str) -> Result<Vec<Option<usize>>> {
    let is_positional = names.iter().enumerate().all(|(index, name)| *name == format!("c{index}"));
    let is_field = |name: &str| fields.iter().any(|field| field.name == name);
    let by_name = |field: &DataField| {
        let by_case = || {
            names.iter().position(|name| !is_field(name) && name.eq_ignore_ascii_case(&field.name))
        };
        names.iter().position(|name| *name == field.name).or_else(by_case)
    };
    let sources: Vec<_> = fields.iter().map(by_name).collect();
    let unmatched = (0..names.len()).find(|index| !sources.contains(&Some(*index)));
    match unmatched {
        None => Ok(sources),
        Some(_)
            if names.len() == fields.len()
                && (is_positional || sources.iter().all(Option::is_none)) =>
        {
            Ok((0..names.len()).map(Some).collect())
        }
        Some(_) if is_positional => exec_err!(
            "column {path} has {} fields, but the value has {}",
            fields.len(),
            names.len()
        ),
        Some(index) => exec_err!("column {path} has no field {}", names[index]),
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{Int64Array, ListArray};
    use datafusion::arrow::buffer::OffsetBuffer;
    use datafusion::arrow::datatypes::Field;
    use datafusion::arrow::util::display::array_value_to_string;

    use super::*;

    fn fitted(array: ArrayRef, kind: TypeKind) -> Option<Vec<String>> {
        let values = fit(&array, &DataField::new(0, "c", kind.nullable())).ok()?;
        Some((0..values.len()).map(|row| array_value_to_string(&values, row).unwrap()).collect())
    }

    #[test]
    fn values_outside_a_slice_or_under_a_null_need_not_fit() {
        let list = ListArray::new(
            Arc::new(Field::new_list_field(ArrowType::Int64, true)),
            OffsetBuffer::from_lengths([1, 1, 2, 1, 1]),
            Arc::new(Int64Array::from(vec![Some(300), Some(1), Some(300), None, Some(2), None])),
            Some(vec![true, true, false, true, true].into()),
        );
        let kind = TypeKind::Array(Box::new(TypeKind::TinyInt.not_null()));
        assert_eq!(fitted(Arc::new(list.slice(1, 3)), kind.clone()).unwrap(), ["[1]", "", "[2]"]);
        assert_eq!(fitted(Arc::new(list.slice(3, 1)), kind.clone()).unwrap(), ["[2]"]);
        assert_eq!(fitted(Arc::new(list), kind), None);
    }

    #[test]
    fn text_becomes_the_decimal_that_it_spells() {
        let decimal = |text: &str| {
            let kind = TypeKind::Decimal { precision: 38, scale: 2 };
            fitted(Arc::new(StringArray::from(vec![text])), kind).map(|mut values| values.remove(0))
        };
        let widest = format!("{}.99", "9".repeat(36));
        for (text, value) in [
            (" +12. ", "12.00"),
            (".005", "0.01"),
            ("-0.00499", "0.00"),
            ("-1.235", "-1.24"),
            ("1200e-2", "12.00"),
            ("0.012E3", "12.00"),
            ("0e99", "0.00"),
            ("7e-300", "0.00"),
            ("100", "100.00"),
            (&widest, &widest),
        ] {
            assert_eq!(decimal(text).as_deref(), Some(value), "{text}");
        }
        for text in [
            "",
            ".",
            "-",
            "1e",
            "1.2.3",
            "1,5",
            "NaN",
            "1e36",
            "1e2147483647",
            &format!("{widest}5"),
        ] {
            assert_eq!(decimal(text), None, "{text}");
        }
    }
}
