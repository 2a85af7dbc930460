//! The Paimon type of each PostgreSQL type.

use std::collections::HashMap;

use datafusion::common::Result;
use tokio_postgres::types::Type;

use super::cell::PostgresCodec;
use super::connect::PostgresConnection;
use crate::format::types::TypeKind;
use crate::source::mysql_types::decimal;

/// PostgreSQL's VARHDRSZ, which it adds to the modifier of a string or a numeric.
const HEADER: i32 = 4;

const DERIVED_TYPE: &str = "SELECT t.typtype = 'd', coalesce(e.oid, t.typbasetype), t.typtypmod, \
        coalesce(e.typdelim, ',') \
    FROM pg_type t LEFT JOIN pg_type e ON e.oid = t.typelem AND t.typtype <> 'd' \
    WHERE t.oid = $1 AND (t.typtype = 'd' OR t.typinput = 'array_in'::regproc)";

/// A type that is made of another.
#[derive(Clone, Copy)]
enum DerivedType {
    Domain { base: u32, modifier: i32 },
    Array { element: u32, delimiter: char },
}

/// Looks up domains and arrays, once each.
#[derive(Default)]
pub struct PostgresTypes(HashMap<u32, Option<DerivedType>>);

impl PostgresTypes {
    pub async fn map(
        &mut self,
        mut oid: u32,
        mut modifier: i32,
        connection: &PostgresConnection,
    ) -> Result<(TypeKind, PostgresCodec)> {
        let mut array = None;
        while let Some(derived) = self.derived(oid, connection).await? {
            match derived {
                DerivedType::Domain { base, modifier: declared } => {
                    (oid, modifier) = (base, declared.max(modifier))
                }
                DerivedType::Array { element, delimiter } if array.is_none() => {
                    (oid, array) = (element, Some(delimiter))
                }
                DerivedType::Array { .. } => break,
            }
        }
        let (kind, codec) = scalar(oid, modifier);
        Ok(match array {
            Some(delimiter) => (
                TypeKind::Array(Box::new(kind.nullable())),
                PostgresCodec::Array(Box::new(codec), delimiter),
            ),
            None => (kind, codec),
        })
    }

    async fn derived(
        &mut self,
        oid: u32,
        connection: &PostgresConnection,
    ) -> Result<Option<DerivedType>> {
        if let Some(known) = self.0.get(&oid) {
            return Ok(*known);
        }
        let read = |row: &tokio_postgres::Row| {
            Ok(match row.try_get(0)? {
                true => DerivedType::Domain { base: row.try_get(1)?, modifier: row.try_get(2)? },
                false => DerivedType::Array {
                    element: row.try_get(1)?,
                    delimiter: char::from(row.try_get::<_, i8>(3)? as u8),
                },
            })
        };
        let derived = connection.select(DERIVED_TYPE, &[&oid], read).await?.pop();
        self.0.insert(oid, derived);
        Ok(derived)
    }
}

fn scalar(oid: u32, modifier: i32) -> (TypeKind, PostgresCodec) {
    let length = u32::try_from(modifier.saturating_sub(HEADER)).ok();
    let digits = u8::try_from(modifier).unwrap_or(6);
    let kind = match Type::from_oid(oid).unwrap_or(Type::TEXT) {
        Type::BIT if modifier == 1 => TypeKind::Boolean,
        Type::BIT | Type::VARBIT if modifier > 0 => {
            let bytes = modifier.unsigned_abs().div_ceil(8);
            return (TypeKind::Binary(bytes), PostgresCodec::Bits(bytes as usize));
        }
        Type::BYTEA => return (TypeKind::BYTES, PostgresCodec::Hex),
        Type::BPCHAR => {
            return (length.map_or(TypeKind::STRING, TypeKind::Char), PostgresCodec::Padded);
        }
        Type::VARCHAR => length.map_or(TypeKind::STRING, TypeKind::VarChar),
        Type::BOOL => TypeKind::Boolean,
        Type::INT2 => TypeKind::SmallInt,
        Type::INT4 => TypeKind::Int,
        Type::INT8 => TypeKind::BigInt,
        Type::FLOAT4 => TypeKind::Float,
        Type::FLOAT8 => TypeKind::Double,
        Type::NUMERIC if length.is_none() => return (decimal(None, None), PostgresCodec::Rounded),
        // A negative scale reads as one above the precision, and so gives STRING too.
        Type::NUMERIC => decimal(length.map(|both| both >> 16), length.map(|both| both & 0xffff)),
        Type::DATE => TypeKind::Date,
        Type::TIME => TypeKind::Time(digits.min(3)),
        Type::TIMESTAMP => TypeKind::Timestamp(digits),
        Type::TIMESTAMPTZ => TypeKind::TimestampLtz(digits),
        _ => TypeKind::STRING,
    };
    let is_moment =
        matches!(kind, TypeKind::Date | TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_));
    (kind, if is_moment { PostgresCodec::Moment } else { PostgresCodec::Plain })
}
