//! Which changes of type keep every stored value.

use datafusion::common::{Result, plan_err};

use super::create::assign_ids;
use super::validate::find;
use crate::format::cast::is_widening;
use crate::format::options::AlterOptions;
use crate::format::types::{DataField, DataType, TypeKind};

/// Checks a column's new type against its old one, and numbers the ROW fields that it adds.
pub(super) struct Retype<'a> {
    pub rules: AlterOptions,
    pub highest_field_id: &'a mut i32,
}

impl Retype<'_> {
    /// `wanted`, with the ids and comments of the fields that `old` already has.
    pub fn kind(&mut self, path: &str, old: &TypeKind, wanted: &TypeKind) -> Result<TypeKind> {
        let refuse =
            |reason: &str| plan_err!("cannot change {path} from {old} to {wanted}: {reason}");
        match (old, wanted) {
            (TypeKind::Array(old), TypeKind::Array(wanted)) => Ok(TypeKind::Array(Box::new(
                self.inner(&format!("{path}.element"), old, wanted)?,
            ))),
            (TypeKind::Map(old_key, old), TypeKind::Map(key, wanted))
                if same_values(&old_key.kind, &key.kind) =>
            {
                Ok(TypeKind::Map(
                    old_key.clone(),
                    Box::new(self.inner(&format!("{path}.value"), old, wanted)?),
                ))
            }
            (TypeKind::Multiset(old_key), TypeKind::Multiset(key))
                if same_values(&old_key.kind, &key.kind) =>
            {
                Ok(old.clone())
            }
            (TypeKind::Map(..), TypeKind::Map(..))
            | (TypeKind::Multiset(_), TypeKind::Multiset(_)) => {
                refuse("the type of a map's key cannot change")
            }
            (TypeKind::Row(old), TypeKind::Row(wanted)) => {
                Ok(TypeKind::Row(self.fields(path, old, wanted)?))
            }
            _ if old != wanted && old.lacking().is_some() => {
                refuse("its values cannot be read here")
            }
            _ if is_widening(old, wanted) => Ok(wanted.clone()),
            _ if !fits_as_text(old, wanted) => refuse(
                "stored values might not fit; add a column of the new type and fill it with UPDATE",
            ),
            _ if self.rules.may_retype_to_string => Ok(wanted.clone()),
            _ => refuse("the table sets 'disable-explicit-type-casting'"),
        }
    }

    fn inner(&mut self, path: &str, old: &DataType, wanted: &DataType) -> Result<DataType> {
        check_nullability(path, old, wanted.nullable, self.rules)?;
        Ok(DataType { kind: self.kind(path, &old.kind, &wanted.kind)?, nullable: wanted.nullable })
    }

    fn fields(
        &mut self,
        path: &str,
        old: &[DataField],
        wanted: &[DataField],
    ) -> Result<Vec<DataField>> {
        let mut fields = wanted.to_vec();
        let mut is_kept = vec![false; wanted.len()];
        for old in old {
            let Some(index) = find(wanted, &old.name).filter(|index| !is_kept[*index]) else {
                return plan_err!(
                    "the new type of {path} lacks the field {0}: DROP or RENAME {path}.{0} instead",
                    old.name
                );
            };
            let field = &mut fields[index];
            field.data_type =
                self.inner(&format!("{path}.{}", old.name), &old.data_type, &field.data_type)?;
            field.description = field.description.take().or(old.description.clone());
            (field.id, field.name, is_kept[index]) = (old.id, old.name.clone(), true);
        }
        for (field, _) in fields.iter_mut().zip(is_kept).filter(|(_, is_kept)| !is_kept) {
            check_addable(&format!("{path}.{}", field.name), field)?;
            assign_ids(field, self.highest_field_id);
        }
        Ok(fields)
    }
}

pub(super) fn check_addable(path: &str, field: &DataField) -> Result<()> {
    match field.data_type.nullable {
        true => Ok(()),
        false => plan_err!(
            "cannot add {path} as NOT NULL: rows that are already stored have no value for it"
        ),
    }
}

pub(super) fn check_nullability(
    path: &str,
    old: &DataType,
    nullable: bool,
    rules: AlterOptions,
) -> Result<()> {
    if old.nullable && !nullable && !rules.may_forbid_nulls {
        return plan_err!(
            "cannot make {path} NOT NULL, as it may hold NULLs: to have its rows checked, \
             first set 'alter-column-null-to-not-null.disabled' = 'false'"
        );
    }
    Ok(())
}

/// Whether two types are equal but for their field ids.
fn same_values(old: &TypeKind, wanted: &TypeKind) -> bool {
    old.to_string() == wanted.to_string()
}

fn fits_as_text(old: &TypeKind, wanted: &TypeKind) -> bool {
    let longest = match old {
        TypeKind::TinyInt => 4,
        TypeKind::Boolean => 5,
        TypeKind::SmallInt => 6,
        TypeKind::Int => 11,
        TypeKind::BigInt => 20,
        TypeKind::Decimal { precision, .. } => u32::from(*precision) + 3,
        TypeKind::Date => 10,
        TypeKind::Float | TypeKind::Double => 24,
        TypeKind::Time(_) => 12,
        TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_) => 29,
        _ => return *wanted == TypeKind::STRING,
    };
    matches!(wanted, TypeKind::VarChar(length) if *length >= longest)
}
