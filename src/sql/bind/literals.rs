//! Gives literals the types of the columns that they meet, and lets CAST name Paimon's types.
//!
//! DataFusion reads `0.1` as a double, so a decimal made from it would differ past 15 digits.

use std::ops::ControlFlow;

use datafusion::arrow::datatypes::{DataType as ArrowType, TimeUnit};
use datafusion::common::DataFusionError;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, DataType, ExactNumberInfo, Expr, Function, FunctionArg,
    FunctionArgExpr, FunctionArguments, SelectItem, SetExpr, TimezoneInfo, UnaryOperator, Value,
    VisitorMut,
};

use super::flow;
use crate::format::arrow::in_zone;
pub use crate::functions::spellings::call;
use crate::sql::parse::parse_type;

/// The most digits that Arrow's widest decimal holds.
const MAX_DIGITS: usize = 76;
/// Functions whose result is made of their arguments.
const CONSTRUCTORS: [&str; 9] =
    ["make_array", "make_map", "map", "named_struct", "row", "struct", "coalesce", "ifnull", "nvl"];

/// Makes decimals of the literals that an expression's value is made of, if the target holds a
/// decimal, or if the expression is arithmetic and the target is a BIGINT.
pub fn keep_digits(expr: &mut Expr, target: &ArrowType) {
    let computes_bigint = *target == ArrowType::Int64 && matches!(expr, Expr::BinaryOp { .. });
    if holds_decimal(target) || computes_bigint {
        make_exact(expr);
    }
}

/// Gives a literal the type of the column that it is compared with. DataFusion would compare
/// times in nanoseconds, which reach only from 1677 to 2262.
pub fn match_column(expr: &mut Expr, column: &ArrowType) {
    keep_digits(expr, column);
    let digits = match column {
        ArrowType::Timestamp(TimeUnit::Millisecond, _) => 3,
        ArrowType::Timestamp(TimeUnit::Microsecond, _) => 6,
        _ => return,
    };
    let text = match &*expr {
        Expr::Value(literal) => literal,
        Expr::TypedString(typed)
            if is_plain_timestamp(&typed.data_type)
                && matches!(column, ArrowType::Timestamp(_, None)) =>
        {
            &typed.value
        }
        _ => return,
    };
    if let Value::SingleQuotedString(text) = &text.value {
        let fraction = text.split_once('.').map_or("", |(_, rest)| rest);
        if fraction.chars().take_while(char::is_ascii_digit).count() <= digits {
            *expr = call("arrow_cast", [string(text.clone()), string(column.to_string())]);
        }
    }
}

/// DataFusion looks a key up in a map only if it has the very type of the map's keys.
pub fn match_map_key(key: &mut Expr, map: &ArrowType) {
    if let ArrowType::Map(entries, _) = map
        && let ArrowType::Struct(pair) = entries.data_type()
        && let Some(key_type) =
            pair.first().map(|key| key.data_type()).filter(|key| key.is_primitive())
        && (!key_type.is_integer() || key.to_string().trim_matches('\'').parse::<i64>().is_ok())
    {
        keep_digits(key, key_type);
        *key = call("arrow_cast", [key.clone(), string(key_type.to_string())]);
    }
}

fn is_plain_timestamp(data_type: &DataType) -> bool {
    *data_type == DataType::Timestamp(None, TimezoneInfo::None)
}

/// `TIMESTAMP '9999-12-31'` gets microseconds, since it is beyond the reach of nanoseconds.
fn widen_far_timestamp(expr: &mut Expr) {
    let (literal, data_type) = match expr {
        Expr::TypedString(typed) => (&typed.value, &mut typed.data_type),
        Expr::Cast { expr, data_type, .. } => match &**expr {
            Expr::Value(literal) => (literal, data_type),
            _ => return,
        },
        _ => return,
    };
    if let (Value::SingleQuotedString(text), DataType::Timestamp(precision @ None, _)) =
        (&literal.value, data_type)
        && let Some(Ok(year)) = text.split_once('-').map(|(year, _)| year.parse::<u16>())
        && !(1678..2262).contains(&year)
        && text.split_once('.').is_none_or(|(_, fraction)| fraction.len() <= 6)
    {
        *precision = Some(6);
    }
}

pub fn holds_decimal(data_type: &ArrowType) -> bool {
    match data_type {
        ArrowType::List(child) | ArrowType::Map(child, _) => holds_decimal(child.data_type()),
        ArrowType::Struct(fields) => fields.iter().any(|field| holds_decimal(field.data_type())),
        other => other.is_decimal(),
    }
}

/// Whether an operand has a literal that DataFusion would read as a double.
pub fn has_fraction(expr: &Expr) -> bool {
    match expr {
        Expr::Value(literal) => {
            matches!(&literal.value, Value::Number(text, _) if text.parse::<i64>().is_err())
        }
        Expr::UnaryOp { expr, .. } | Expr::Nested(expr) => has_fraction(expr),
        Expr::BinaryOp { left, right, .. } => has_fraction(right) || has_fraction(left),
        Expr::Case { .. } | Expr::Function(_) => true,
        _ => false,
    }
}

/// Makes exact the literals that a query gives as its columns.
pub fn make_outputs_exact(body: &mut SetExpr) {
    match body {
        SetExpr::Query(query) => make_outputs_exact(&mut query.body),
        SetExpr::SetOperation { left, right, .. } => {
            make_outputs_exact(left);
            make_outputs_exact(right);
        }
        SetExpr::Values(values) => {
            values.rows.iter_mut().flat_map(|row| &mut row.content).for_each(make_exact)
        }
        SetExpr::Select(select) => {
            for item in &mut select.projection {
                if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item
                {
                    make_exact(expr);
                }
            }
        }
        _ => {}
    }
}

/// Turns the literals that DataFusion would read as doubles into decimals.
pub fn make_exact(expr: &mut Expr) {
    match expr {
        Expr::Value(literal) => {
            if let Value::Number(text, _) = &literal.value
                && text.parse::<i64>().is_err()
                && let Some(decimal) = decimal_literal(text)
            {
                *expr = decimal;
            }
        }
        Expr::UnaryOp { op: UnaryOperator::Minus | UnaryOperator::Plus, expr }
        | Expr::Nested(expr) => make_exact(expr),
        // Not division, where a decimal would have fewer digits than a double.
        Expr::BinaryOp {
            left,
            op: BinaryOperator::Plus | BinaryOperator::Minus | BinaryOperator::Multiply,
            right,
        } => {
            make_exact(left);
            make_exact(right);
        }
        Expr::Array(array) => array.elem.iter_mut().for_each(make_exact),
        Expr::Tuple(items) => items.iter_mut().for_each(make_exact),
        Expr::Dictionary(fields) => {
            fields.iter_mut().for_each(|field| make_exact(&mut field.value))
        }
        _ => result_parts(expr, &CONSTRUCTORS).into_iter().for_each(make_exact),
    }
}

/// The results of a CASE, or the unnamed arguments of a call of one of `functions`.
pub fn result_parts<'a>(expr: &'a mut Expr, functions: &[&str]) -> Vec<&'a mut Expr> {
    match expr {
        Expr::Case { conditions, else_result, .. } => {
            let results = conditions.iter_mut().map(|when| &mut when.result);
            results.chain(else_result.as_deref_mut()).collect()
        }
        Expr::Function(Function { name, args: FunctionArguments::List(list), .. })
            if functions.contains(&name.to_string().to_lowercase().as_str()) =>
        {
            let values = list.args.iter_mut().filter_map(|argument| match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value),
                _ => None,
            });
            values.collect()
        }
        _ => Vec::new(),
    }
}

/// `1.25e1` becomes `CAST('12.5' AS DECIMAL(3, 1))`.
fn decimal_literal(number: &str) -> Option<Expr> {
    let number = number.replace('_', "");
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((&number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let scale = i64::try_from(fraction.len()).ok()? - i64::from(exponent.parse::<i8>().ok()?);
    let (zeros, scale) =
        (usize::try_from(-scale).unwrap_or(0), usize::try_from(scale).unwrap_or(0));
    let digits = format!("{whole}{fraction}{}", "0".repeat(zeros));
    let precision = digits.trim_start_matches('0').len().max(scale).max(1);
    if precision > MAX_DIGITS {
        return None;
    }
    let padded = format!("{:0>width$}", digits.trim_start_matches('0'), width = scale + 1);
    let (whole, fraction) = padded.split_at(padded.len() - scale);
    let text = if fraction.is_empty() { whole.to_owned() } else { format!("{whole}.{fraction}") };
    let data_type =
        DataType::Decimal(ExactNumberInfo::PrecisionAndScale(precision as u64, scale as i64));
    let expr = Box::new(string(text));
    Some(Expr::Cast { kind: CastKind::Cast, expr, data_type, array: false, format: None })
}

pub fn string(text: String) -> Expr {
    Expr::value(Value::SingleQuotedString(text))
}

/// Turns a cast to a type that only Paimon has into `arrow_cast`, and keeps the digits of literals.
pub struct CastRewriter<'a> {
    pub zone: &'a str,
}

impl VisitorMut for CastRewriter<'_> {
    type Break = DataFusionError;

    fn post_visit_expr(&mut self, cast: &mut Expr) -> ControlFlow<Self::Break> {
        widen_far_timestamp(cast);
        let (kind, value, data_type) = match cast {
            Expr::Cast { kind, expr, data_type, format: None, array: false } => {
                (kind.clone(), &mut **expr, &*data_type)
            }
            Expr::TypedString(typed) if spelling_of_ours(&typed.data_type).is_some() => {
                (CastKind::Cast, &mut Expr::Value(typed.value.clone()), &typed.data_type)
            }
            _ => return ControlFlow::Continue(()),
        };
        if matches!(data_type, DataType::Decimal(_) | DataType::Numeric(_)) {
            make_exact(value);
        }
        let Some((spelling, is_certain)) = spelling_of_ours(data_type) else {
            return ControlFlow::Continue(());
        };
        let target = match parse_type(&spelling) {
            Ok(target) => in_zone(&target.to_arrow(), self.zone),
            // The application may know a type that we do not.
            Err(error) => return flow(if is_certain { Err(error) } else { Ok(()) }),
        };
        keep_digits(value, &target);
        let is_try = matches!(kind, CastKind::TryCast | CastKind::SafeCast);
        let function = if is_try { "arrow_try_cast" } else { "arrow_cast" };
        *cast = call(function, [value.clone(), string(target.to_string())]);
        ControlFlow::Continue(())
    }
}

/// The text of a type that DataFusion refuses, and whether the parser marked it as Paimon's.
fn spelling_of_ours(data_type: &DataType) -> Option<(String, bool)> {
    match data_type {
        DataType::Custom(name, _) if name.to_string().starts_with('"') => {
            Some((name.0.first()?.as_ident()?.value.clone(), true))
        }
        DataType::Timestamp(Some(0 | 3 | 6 | 9) | None, _) => None,
        DataType::Custom(..)
        | DataType::Binary(_)
        | DataType::Varbinary(_)
        | DataType::Bytes(_)
        | DataType::Dec(_)
        | DataType::Datetime(_)
        | DataType::Time(Some(_), _)
        | DataType::Timestamp(..)
        | DataType::TimestampNtz(_) => Some((data_type.to_string(), false)),
        _ => None,
    }
}
