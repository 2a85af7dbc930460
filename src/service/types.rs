//! Which of PostgreSQL's types stands for each of Arrow's.

use datafusion::arrow::datatypes::{DataType, Field};
use pgwire::api::Type;
use pgwire::messages::data::{FieldDescription, RowDescription};

use super::failure::{ClientResult, OVER_LIMIT, PROTOCOL_VIOLATION, refuse};

/// PostgreSQL counts from 2000-01-01.
pub const EPOCH_DAYS: i64 = 10_957;
pub const EPOCH_MICROS: i64 = EPOCH_DAYS * 86_400_000_000;

/// Each scalar type, with the type of an array of it, and its name in SQL.
pub const SCALARS: [(Type, Type, &str); 15] = [
    (Type::BOOL, Type::BOOL_ARRAY, "boolean"),
    (Type::INT2, Type::INT2_ARRAY, "smallint"),
    (Type::INT4, Type::INT4_ARRAY, "integer"),
    (Type::INT8, Type::INT8_ARRAY, "bigint"),
    (Type::FLOAT4, Type::FLOAT4_ARRAY, "real"),
    (Type::FLOAT8, Type::FLOAT8_ARRAY, "double precision"),
    (Type::NUMERIC, Type::NUMERIC_ARRAY, "numeric"),
    (Type::TEXT, Type::TEXT_ARRAY, "text"),
    (Type::BYTEA, Type::BYTEA_ARRAY, "bytea"),
    (Type::DATE, Type::DATE_ARRAY, "date"),
    (Type::TIME, Type::TIME_ARRAY, "time without time zone"),
    (Type::TIMESTAMP, Type::TIMESTAMP_ARRAY, "timestamp without time zone"),
    (Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY, "timestamp with time zone"),
    (Type::INTERVAL, Type::INTERVAL_ARRAY, "interval"),
    (Type::JSON, Type::JSON_ARRAY, "json"),
];

/// Maps, rows and arrays of either or of arrays are JSON, which clients can take apart.
pub fn type_of(data_type: &DataType) -> Type {
    use DataType::*;
    match data_type {
        Boolean => Type::BOOL,
        Int8 | Int16 | UInt8 => Type::INT2,
        Int32 | UInt16 => Type::INT4,
        Int64 | UInt32 => Type::INT8,
        Float16 | Float32 => Type::FLOAT4,
        Float64 => Type::FLOAT8,
        UInt64 | Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => Type::NUMERIC,
        Null | Utf8 | LargeUtf8 | Utf8View => Type::TEXT,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Type::BYTEA,
        Date32 | Date64 => Type::DATE,
        Time32(_) | Time64(_) => Type::TIME,
        Timestamp(_, None) => Type::TIMESTAMP,
        Timestamp(_, Some(_)) => Type::TIMESTAMPTZ,
        Interval(_) | Duration(_) => Type::INTERVAL,
        Dictionary(_, values) => type_of(values),
        RunEndEncoded(_, values) => type_of(values.data_type()),
        List(item) | LargeList(item) | FixedSizeList(item, _) if !item.data_type().is_nested() => {
            let item = type_of(item.data_type());
            SCALARS
                .into_iter()
                .find(|(scalar, ..)| *scalar == item)
                .map_or(Type::JSON, |(_, array, _)| array)
        }
        _ => Type::JSON,
    }
}

/// PostgreSQL's `typmod`, which holds the precision and scale of a number.
pub fn modifier_of(data_type: &DataType) -> i32 {
    match *data_type {
        DataType::Decimal128(precision, scale @ 0..) => {
            (i32::from(precision) << 16 | i32::from(scale)) + 4
        }
        _ => -1,
    }
}

#[derive(Clone)]
pub struct ResultColumn {
    name: String,
    pub kind: Type,
    modifier: i32,
}

impl ResultColumn {
    pub fn of(field: &Field) -> Self {
        let (name, data_type) = (field.name().replace('\0', ""), field.data_type());
        Self { name, kind: type_of(data_type), modifier: modifier_of(data_type) }
    }
}

/// A client's format codes, in which 1 is binary: none if all values are text, one for all values,
/// or one for each.
#[derive(Clone, Default)]
pub struct Formats(pub Vec<i16>);

impl Formats {
    pub fn is_binary(&self, index: usize) -> bool {
        self.0.get(if self.0.len() == 1 { 0 } else { index }) == Some(&1)
    }

    pub fn describe(&self, columns: &[ResultColumn]) -> ClientResult<RowDescription> {
        if self.0.len() > 1 && self.0.len() != columns.len() {
            return refuse(
                PROTOCOL_VIOLATION,
                format!("there are {} formats for {} columns", self.0.len(), columns.len()),
            );
        }
        if i16::try_from(columns.len()).is_err() {
            return refuse(OVER_LIMIT, format!("a result may have at most {} columns", i16::MAX));
        }
        let fields =
            columns.iter().enumerate().map(|(index, ResultColumn { name, kind, modifier })| {
                FieldDescription::new(
                    name.clone(),
                    0,
                    0,
                    kind.oid(),
                    -1,
                    *modifier,
                    self.is_binary(index).into(),
                )
            });
        Ok(RowDescription::new(fields.collect()))
    }
}
