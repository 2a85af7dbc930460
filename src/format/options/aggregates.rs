//! Which function folds each column, with its settings (`FieldAggregatorFactory`).

use std::collections::BTreeMap;

use super::config::AggregateFunction::*;
use super::config::{Aggregate, AggregateFunction, MergeEngine, SequenceGroup};
use super::honoured::*;
use super::keys::with_name;
use super::objection::Blocks;
use super::reader::OptionReader;
use super::value::NameList;
use crate::format::schema::TableSchema;
use crate::format::types::{DataField, TypeKind};

/// Each per-column option, with the functions that read it. None listed means all.
const SETTINGS: [(Spec, &[AggregateFunction]); 9] = [
    (FUNCTION.0, &[]),
    (IGNORE_RETRACT.0, &[]),
    (DISTINCT.0, &[Collect, ListAgg]),
    (DELIMITER.0, &[ListAgg]),
    (NESTED_KEY.0, &[NestedUpdate, NestedPartialUpdate]),
    (NESTED_SEQUENCE.0, &[NestedUpdate]),
    (NESTED_NULL_KEYS.0, &[NestedUpdate, NestedPartialUpdate]),
    (COUNT_LIMIT.0, &[NestedUpdate]),
    (TS_FIELD.0, &[MergeMapWithKeyTime]),
];

pub(super) fn parse(
    reader: &mut OptionReader,
    schema: &TableSchema,
    engine: MergeEngine,
    sequence_fields: &[i32],
    groups: &[SequenceGroup],
) -> BTreeMap<i32, Aggregate> {
    if !matches!(engine, MergeEngine::Aggregation | MergeEngine::PartialUpdate) {
        let problem = "needs 'merge-engine' = 'aggregation' or 'partial-update'";
        reader.object_if_set(&SETTINGS.map(|(spec, _)| spec), problem);
        reader.object_if_set(&[DEFAULT_FUNCTION.0], problem);
        return BTreeMap::new();
    }
    let mut aggregates = BTreeMap::new();
    for column in &schema.fields {
        let orders = sequence_fields.contains(&column.id)
            || groups.iter().any(|group| group.sequence.contains(&column.id));
        let is_key = schema.places_rows(&column.name);
        if (orders || is_key) && reader.given_for(&FUNCTION, &column.name).is_some() {
            let problem = format!("cannot apply: {} is a key or sequence column", column.name);
            reader.object(Blocks::Nothing, &with_name(FUNCTION.0.key, &column.name), problem);
        }
        let function = match engine {
            _ if is_key => None,
            MergeEngine::Aggregation if orders => Some(LastValue),
            MergeEngine::Aggregation => {
                Some(chosen_function(reader, column).unwrap_or(LastNonNullValue))
            }
            _ if orders => None,
            _ => partial_update_function(reader, column, groups),
        };
        aggregates
            .extend(function.map(|function| (column.id, aggregate(reader, column, function))));
    }
    object_to_unread_settings(reader, schema, &aggregates);
    aggregates
}

fn chosen_function(reader: &OptionReader, column: &DataField) -> Option<AggregateFunction> {
    reader.given_for(&FUNCTION, &column.name).or(reader.given(&DEFAULT_FUNCTION))
}

/// The option that gave the column its function.
fn function_key(reader: &OptionReader, column: &DataField) -> String {
    let own = with_name(FUNCTION.0.key, &column.name);
    if reader.has_key(&own) { own } else { DEFAULT_FUNCTION.0.key.to_string() }
}

fn partial_update_function(
    reader: &mut OptionReader,
    column: &DataField,
    groups: &[SequenceGroup],
) -> Option<AggregateFunction> {
    let function = chosen_function(reader, column)?;
    if function != LastNonNullValue && !groups.iter().any(|group| group.fields.contains(&column.id))
    {
        let problem =
            format!("needs {} to be in a sequence group under 'partial-update'", column.name);
        reader.object(Blocks::Reads, &function_key(reader, column), problem);
    }
    Some(function)
}

fn aggregate(
    reader: &mut OptionReader,
    column: &DataField,
    function: AggregateFunction,
) -> Aggregate {
    let (name, kind) = (&column.name, &column.data_type.kind);
    if let Some(wanted) = unmet_type(function, kind) {
        let problem = format!("= '{function}' needs {wanted}, but {name} is {kind}");
        reader.object(Blocks::Reads, &function_key(reader, column), problem);
    }
    let nested_key = inner_positions(reader, &NESTED_KEY, column);
    let nested_sequence = inner_positions(reader, &NESTED_SEQUENCE, column);
    if nested_key.is_empty() && (function == NestedPartialUpdate || !nested_sequence.is_empty()) {
        reader.object(
            Blocks::Reads,
            &with_name(NESTED_KEY.0.key, name),
            "is needed to tell the elements apart",
        );
    }
    Aggregate {
        function,
        ignore_retract: reader.get_for(&IGNORE_RETRACT, name),
        distinct: reader.get_for(&DISTINCT, name),
        delimiter: reader.get_for(&DELIMITER, name),
        nested_key,
        nested_sequence,
        nested_null_keys: reader.get_for(&NESTED_NULL_KEYS, name),
        count_limit: reader.given_for(&COUNT_LIMIT, name).map(|limit| limit as usize),
        ts_field: inner_positions(reader, &TS_FIELD, column).first().copied(),
    }
}

/// The fields of an ARRAY's element or of a MAP's value.
fn inner_fields(kind: &TypeKind) -> &[DataField] {
    match kind {
        TypeKind::Array(inner) | TypeKind::Map(_, inner) => match &inner.kind {
            TypeKind::Row(fields) => fields,
            _ => &[],
        },
        _ => &[],
    }
}

fn inner_positions(
    reader: &mut OptionReader,
    option: &Opt<NameList>,
    column: &DataField,
) -> Vec<usize> {
    let fields = inner_fields(&column.data_type.kind);
    let place = |wanted: &DataField| fields.iter().position(|field| field.name == wanted.name);
    reader.columns(option, &column.name, fields).into_iter().filter_map(place).collect()
}

/// The type that the function needs, if `kind` is not that.
pub(super) fn unmet_type(function: AggregateFunction, kind: &TypeKind) -> Option<&'static str> {
    let is_array = matches!(kind, TypeKind::Array(_));
    let is_map = matches!(kind, TypeKind::Map(..));
    let (suits, wanted) = match function {
        Sum | Product => (
            kind.is_integer() || kind.is_float() || matches!(kind, TypeKind::Decimal { .. }),
            "a number",
        ),
        Min | Max => (!kind.is_nested(), "a type that is not nested"),
        BoolAnd | BoolOr => (*kind == TypeKind::Boolean, "a BOOLEAN"),
        ListAgg => (*kind == TypeKind::STRING, "a STRING"),
        Collect => (is_array, "an ARRAY"),
        MergeMap => (is_map, "a MAP"),
        MergeMapWithKeyTime => {
            (is_map && inner_fields(kind).len() >= 2, "a MAP of a ROW with two fields or more")
        }
        NestedUpdate | NestedPartialUpdate => {
            (is_array && !inner_fields(kind).is_empty(), "an ARRAY of ROW")
        }
        Rbm32 => (matches!(kind, TypeKind::VarBinary(_)), "BYTES"),
        LastValue | LastNonNullValue | FirstValue | FirstNonNullValue => return None,
    };
    (!suits).then_some(wanted)
}

fn object_to_unread_settings(
    reader: &mut OptionReader,
    schema: &TableSchema,
    aggregates: &BTreeMap<i32, Aggregate>,
) {
    for (spec, functions) in &SETTINGS {
        for (key, name) in reader.instances(spec) {
            for column in reader.resolve(Blocks::Nothing, key, &[name.to_string()], &schema.fields)
            {
                let problem = match aggregates.get(&column.id).map(|aggregate| aggregate.function) {
                    Some(function) if functions.is_empty() || functions.contains(&function) => {
                        continue;
                    }
                    Some(function) => format!("does not apply to the function {function}"),
                    None => format!("does not apply: no function folds {name}"),
                };
                reader.object(Blocks::Nothing, key, problem);
            }
        }
    }
}
