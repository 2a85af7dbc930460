//! Paimon's types, in the spellings of Flink, Spark, PostgreSQL and DataFusion.

use datafusion::common::{DataFusionError, Result, not_impl_err, plan_err};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::words::Words;
use crate::format::types::{DataField, DataType, MAX_LENGTH, TypeKind};

/// Deeper types would make a schema file that JSON parsers refuse.
const MAX_NESTING: usize = 32;

pub fn parse_type(text: &str) -> Result<DataType> {
    let mut words = Words::read(text)?;
    let data_type = data_type(&mut words)?;
    words.end().map(|()| data_type)
}

/// `type [NOT NULL]`
pub fn data_type(words: &mut Words) -> Result<DataType> {
    let data_type = nested(words, 0)?;
    if words.half_closed {
        plan_err!("the type {data_type} is closed by one > too many")
    } else {
        Ok(data_type)
    }
}

fn nested(words: &mut Words, mut depth: usize) -> Result<DataType> {
    check_nesting(depth)?;
    let mut data_type = kind(words, depth)?.nullable();
    loop {
        if words.eat("NOT NULL") {
            data_type.nullable = false;
        } else if words.eat_token(Token::LBracket) {
            words.expect_token(Token::RBracket)?;
            data_type = TypeKind::Array(Box::new(data_type)).nullable();
        } else if words.eat("ARRAY") {
            data_type = TypeKind::Array(Box::new(data_type)).nullable();
        } else if words.eat("MULTISET") {
            data_type = TypeKind::Multiset(Box::new(data_type)).nullable();
        } else {
            words.eat("NULL");
            return Ok(data_type);
        }
        depth += usize::from(data_type.nullable);
        check_nesting(depth)?;
    }
}

fn check_nesting(depth: usize) -> Result<()> {
    if depth > MAX_NESTING {
        return plan_err!("a type is nested deeper than the limit of {MAX_NESTING}");
    }
    Ok(())
}

fn kind(words: &mut Words, depth: usize) -> Result<TypeKind> {
    let name = match words.peek(0) {
        Token::Word(word) if word.quote_style.is_none() => word.value.to_ascii_uppercase(),
        _ => return words.expected("a type"),
    };
    words.parser.advance_token();
    let child = |words: &mut Words| nested(words, depth + 1).map(Box::new);
    let kind = match name.as_str() {
        "ARRAY" => TypeKind::Array(enclosed(words, child)?),
        "MULTISET" => TypeKind::Multiset(enclosed(words, child)?),
        "MAP" => enclosed(words, |words| {
            let key = child(words)?;
            words.expect_token(Token::Comma)?;
            Ok(TypeKind::Map(key, child(words)?))
        })?,
        "ROW" | "STRUCT" => TypeKind::Row(enclosed(words, |words| {
            words.separated(|words| field(words, depth + 1))
        })?),
        _ => scalar(words, &name)?,
    };
    kind.check_bounds().map_err(DataFusionError::Plan)?;
    Ok(kind)
}

/// `<inside>` or `(inside)`
fn enclosed<T>(words: &mut Words, inside: impl FnOnce(&mut Words) -> Result<T>) -> Result<T> {
    if words.eat_token(Token::LParen) {
        let found = inside(words)?;
        return words.expect_token(Token::RParen).map(|()| found);
    }
    words.expect_token(Token::Lt)?;
    let found = inside(words)?;
    if std::mem::take(&mut words.half_closed) {
        return Ok(found);
    }
    if words.eat_token(Token::ShiftRight) {
        words.half_closed = true;
        return Ok(found);
    }
    words.expect_token(Token::Gt).map(|()| found)
}

fn field(words: &mut Words, depth: usize) -> Result<DataField> {
    let name = words.identifier()?.value;
    words.eat_token(Token::Colon);
    let mut field = DataField::new(0, name, nested(words, depth)?);
    field.description = match words.peek(0) {
        Token::SingleQuotedString(_) if !words.half_closed => Some(words.string()?),
        _ => words.comment()?,
    };
    Ok(field)
}

fn scalar(words: &mut Words, name: &str) -> Result<TypeKind> {
    let name = match name {
        "CHAR" | "CHARACTER" if words.eat("VARYING") => "VARCHAR",
        "DOUBLE" if words.eat("PRECISION") => "DOUBLE",
        _ => name,
    };
    let sizes = match words.peek(0) {
        Token::LParen => words.list(|words| Ok(words.parser.parse_literal_uint()?))?,
        _ => Vec::new(),
    };
    let name = match name {
        "TIMESTAMP" if words.eat_any(&["WITH LOCAL TIME ZONE", "WITH TIME ZONE"]) => {
            "TIMESTAMP_LTZ"
        }
        "TIMESTAMP" | "TIME" if words.eat("WITHOUT TIME ZONE") => name,
        _ => name,
    };
    let unsigned = words.eat("UNSIGNED");
    // A size too large for its field stays too large, and is refused with the type's bounds.
    let length = |default| sizes.first().map_or(default, |&n| n.try_into().unwrap_or(u32::MAX));
    let digits = |index: usize, default| {
        sizes.get(index).map_or(default, |&n| n.try_into().unwrap_or(u8::MAX))
    };
    Ok(match (name, sizes.len(), unsigned) {
        ("BOOLEAN" | "BOOL", 0, false) => TypeKind::Boolean,
        ("TINYINT" | "BYTE", 0, false) => TypeKind::TinyInt,
        ("SMALLINT" | "SHORT" | "INT2", 0, false) | ("TINYINT", 0, true) => TypeKind::SmallInt,
        ("INT" | "INTEGER" | "INT4", 0, false) | ("SMALLINT", 0, true) => TypeKind::Int,
        ("BIGINT" | "LONG" | "INT8", 0, false) | ("INT" | "INTEGER", 0, true) => TypeKind::BigInt,
        ("BIGINT", 0, true) => TypeKind::Decimal { precision: 20, scale: 0 },
        ("FLOAT" | "REAL" | "FLOAT4", 0, false) => TypeKind::Float,
        ("DOUBLE" | "FLOAT8", 0, false) => TypeKind::Double,
        ("DECIMAL" | "DEC" | "NUMERIC", 0..=2, false) => {
            TypeKind::Decimal { precision: digits(0, 10), scale: digits(1, 0) }
        }
        ("CHAR" | "CHARACTER", 0..=1, false) => TypeKind::Char(length(1)),
        ("VARCHAR", 0..=1, false) | ("STRING" | "TEXT", 0, false) => {
            TypeKind::VarChar(length(MAX_LENGTH))
        }
        ("BINARY", 1, false) => TypeKind::Binary(length(1)),
        ("VARBINARY", 0..=1, false) | ("BYTES" | "BYTEA" | "BINARY", 0, false) => {
            TypeKind::VarBinary(length(MAX_LENGTH))
        }
        ("DATE", 0, false) => TypeKind::Date,
        ("VARIANT", 0, false) => TypeKind::Variant,
        ("TIME", 0..=1, false) => TypeKind::Time(digits(0, 0)),
        ("TIMESTAMP" | "TIMESTAMP_NTZ" | "DATETIME", 0..=1, false) => {
            TypeKind::Timestamp(digits(0, 6))
        }
        ("TIMESTAMP_LTZ" | "TIMESTAMPTZ", 0..=1, false) => TypeKind::TimestampLtz(digits(0, 6)),
        _ => {
            let listed = itertools::join(&sizes, ", ");
            let sizes = if sizes.is_empty() { listed } else { format!("({listed})") };
            let sign = if unsigned { " UNSIGNED" } else { "" };
            return not_impl_err!(
                "the type {name}{sizes}{sign} is not supported in a Paimon table"
            );
        }
    })
}
