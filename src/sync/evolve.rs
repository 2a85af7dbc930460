//! Joins a source's columns into a target's schema.
//!
//! The join only widens, so repeating it after a crash is harmless.

use datafusion::common::{Result, plan_datafusion_err, plan_err};

use crate::format::schema::TableSchema;
use crate::format::schema_change::SchemaChange;
use crate::format::types::{DataField, DataType, TypeKind};
use crate::source::schema::Variety;
use crate::source::{SourceColumn, TypeMapping};

const MAX_DIGITS: u8 = 38;
const UNSIGNED_BIGINT: TypeKind = TypeKind::Decimal { precision: 20, scale: 0 };

/// The changes after which `target` can take `columns`. Columns match by name.
pub fn evolve(
    table: &str,
    target: &TableSchema,
    columns: &[SourceColumn],
    mapping: &TypeMapping,
) -> Result<Vec<SchemaChange>> {
    let mut changes = Vec::new();
    for column in columns {
        let Some(field) = target.field(&column.name) else {
            let field = to_field(column).to_nullable();
            changes.push(SchemaChange::AddColumn { parent: Vec::new(), field, position: None });
            continue;
        };
        let path = || vec![field.name.clone()];
        if column.typed
            && let Some(kind) = widened(table, target, field, column, mapping)?
        {
            changes.push(match (&field.data_type.kind, kind) {
                (TypeKind::BigInt, TypeKind::Double) => {
                    SchemaChange::SetDouble { column: field.name.clone() }
                }
                (_, kind) => SchemaChange::SetType {
                    path: path(),
                    data_type: DataType { kind, ..field.data_type },
                },
            });
        }
        if mapping.to_nullable
            && !field.data_type.nullable
            && !target.primary_keys.contains(&field.name)
        {
            changes.push(make_nullable(field));
        }
        if column.comment.is_some() && column.comment != field.description {
            changes
                .push(SchemaChange::SetComment { path: path(), comment: column.comment.clone() });
        }
    }
    Ok(changes)
}

/// Makes the columns nullable that the source no longer has, since they stay in the target.
pub fn release(
    table: &str,
    target: &TableSchema,
    is_supplied: impl Fn(&str) -> bool,
) -> Result<Vec<SchemaChange>> {
    let gone =
        target.fields.iter().filter(|field| !field.data_type.nullable && !is_supplied(&field.name));
    gone.map(|field| match target.primary_keys.contains(&field.name) {
        true => {
            plan_err!("the source has no column {}, which is in the key of {table}", field.name)
        }
        false => Ok(make_nullable(field)),
    })
    .collect()
}

pub fn make_nullable(field: &DataField) -> SchemaChange {
    SchemaChange::SetNullable { path: vec![field.name.clone()], nullable: true }
}

pub fn to_field(column: &SourceColumn) -> DataField {
    DataField {
        description: column.comment.clone(),
        ..DataField::new(0, &column.name, column.data_type.clone())
    }
}

/// The widest type of the same family, as the option `enableTypeNormalization` asks.
pub fn normalized(kind: TypeKind) -> TypeKind {
    match kind {
        _ if kind.is_integer() => TypeKind::BigInt,
        _ if kind.is_float() => TypeKind::Double,
        _ if kind.is_string() => TypeKind::STRING,
        _ => kind,
    }
}

/// The column's new type, if it needs one.
fn widened(
    table: &str,
    target: &TableSchema,
    field: &DataField,
    column: &SourceColumn,
    mapping: &TypeMapping,
) -> Result<Option<TypeKind>> {
    let source = &column.data_type.kind;
    let (old, is_fixed) = (&field.data_type.kind, target.places_rows(&field.name));
    let join_under = |mapping: &TypeMapping| {
        let keeps_family = |new: &TypeKind| {
            let is_number = |kind: &TypeKind| kind.is_integer() || *kind == UNSIGNED_BIGINT;
            new.is_string() == old.is_string()
                && (is_number(new) == is_number(old) || matches!(old, TypeKind::Decimal { .. }))
        };
        join_column(old, column, mapping).filter(|new| !is_fixed || keeps_family(new))
    };
    if let Some(new) = join_under(mapping) {
        return Ok((!is_fixed && new != *old).then_some(new));
    }
    let cures = [
        (
            "allow-non-string-to-string",
            TypeMapping { allow_non_string_to_string: true, ..*mapping },
        ),
        ("tinyint1-not-bool", TypeMapping { tinyint1_not_bool: true, ..*mapping }),
    ];
    let advice = match cures.iter().find(|(_, mapping)| join_under(mapping).is_some()) {
        Some((option, _)) => format!("add 'type-mapping' = '{option}' to allow it"),
        None if is_fixed => {
            "a key or partition column never changes type, so sync into a new table".to_owned()
        }
        None => {
            "no option allows it, so rename the target's column or sync into a new table".to_owned()
        }
    };
    Err(plan_datafusion_err!(
        "cannot change {table}.{} from {old} to {source}: {advice}",
        field.name
    ))
}

/// The narrowest type that holds the values of `target` and `column`, if the rules allow one.
pub fn join_column(
    target: &TypeKind,
    column: &SourceColumn,
    mapping: &TypeMapping,
) -> Option<TypeKind> {
    use TypeKind::{Decimal, Double};
    let mapping =
        TypeMapping { tinyint1_not_bool: mapping.tinyint1_not_bool || column.is_flag, ..*mapping };
    let source = &column.data_type.kind;
    join(target, source, &mapping).or_else(|| match (target, source) {
        _ if column.variety == Variety::Fixed => None,
        (Double, _) if column.variety == Variety::VaryingLong => Some(TypeKind::STRING),
        (integer, wider @ (Double | Decimal { .. }))
        | (wider @ (Double | Decimal { .. }), integer)
            if integer.is_integer() =>
        {
            Some(wider.clone())
        }
        _ => Some(TypeKind::STRING),
    })
}

fn join(target: &TypeKind, source: &TypeKind, mapping: &TypeMapping) -> Option<TypeKind> {
    use TypeKind::*;
    let child = |target: &DataType, source: &DataType| {
        Some(DataType {
            kind: join(&target.kind, &source.kind, mapping)?,
            nullable: target.nullable || source.nullable,
        })
    };
    Some(match (target, source) {
        _ if target == source => target.clone(),
        _ if target.is_integer() && source.is_integer() => [BigInt, Int, SmallInt]
            .into_iter()
            .find(|widest| widest == target || widest == source)?,
        (Boolean, _) if source.is_integer() && mapping.tinyint1_not_bool => source.clone(),
        (_, Boolean) if target.is_integer() && mapping.tinyint1_not_bool => target.clone(),
        // A BIGINT that becomes UNSIGNED, or the reverse.
        (&UNSIGNED_BIGINT, integer) | (integer, &UNSIGNED_BIGINT) if integer.is_integer() => {
            UNSIGNED_BIGINT
        }
        (Float | Double, Float | Double) => Double,
        (Char(old), Char(new)) => Char(*old.max(new)),
        (Char(old) | VarChar(old), Char(new) | VarChar(new)) => VarChar(*old.max(new)),
        (Binary(old), Binary(new)) => Binary(*old.max(new)),
        (Binary(old) | VarBinary(old), Binary(new) | VarBinary(new)) => VarBinary(*old.max(new)),
        (Time(old), Time(new)) => Time(*old.max(new)),
        (Timestamp(old), Timestamp(new)) => Timestamp(*old.max(new)),
        (TimestampLtz(old), TimestampLtz(new)) => TimestampLtz(*old.max(new)),
        (Decimal { precision: old_precision, scale: old_scale }, Decimal { precision, scale }) => {
            let whole_digits = (old_precision - old_scale).max(precision - scale);
            let scale = *old_scale.max(scale);
            let is_kept = mapping.decimal_no_change || whole_digits + scale > MAX_DIGITS;
            if is_kept {
                target.clone()
            } else {
                Decimal { precision: whole_digits + scale, scale }
            }
        }
        (Array(old), Array(new)) => Array(Box::new(child(old, new)?)),
        (Map(key, old), Map(new_key, new)) if child(key, new_key)?.kind == key.kind => {
            Map(key.clone(), Box::new(child(old, new)?))
        }
        (Row(old), Row(new)) => Row(join_fields(old, new, child)?),
        _ if mapping.allow_non_string_to_string && (target.is_string() || source.is_string()) => {
            TypeKind::STRING
        }
        _ => return None,
    })
}

fn join_fields(
    old: &[DataField],
    new: &[DataField],
    join: impl Fn(&DataType, &DataType) -> Option<DataType>,
) -> Option<Vec<DataField>> {
    let kept = old.iter().map(|field| match new.iter().find(|new| new.name == field.name) {
        Some(new) => {
            Some(DataField { data_type: join(&field.data_type, &new.data_type)?, ..field.clone() })
        }
        None => Some(field.to_nullable()),
    });
    let added = new.iter().filter(|new| old.iter().all(|field| field.name != new.name));
    kept.chain(added.map(DataField::to_nullable).map(Some)).collect()
}
