//! Respells the calls that only SQL can express as ones that DataFusion plans.

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CaseWhen, CeilFloorKind, DateTimeField, Expr, Function, FunctionArg,
    FunctionArgExpr, FunctionArgumentClause, FunctionArgumentList, FunctionArguments, Ident,
    NullTreatment, ObjectName, OrderByExpr, OrderByOptions, UnaryOperator, Value, ValueWithSpan,
};

use super::time::is_unit;
use super::{as_ours, is_free};

/// Aggregates that DataFusion has under another name.
const SYNONYMS: [(&str, &str); 10] = [
    ("first", "first_value"),
    ("last", "last_value"),
    ("every", "bool_and"),
    ("std", "stddev"),
    ("variance", "var_samp"),
    ("approx_count_distinct", "approx_distinct"),
    ("count_if", "count"),
    ("listagg", "string_agg"),
    ("max_by", "last_value"),
    ("min_by", "first_value"),
];

/// Respells one expression, and not its parts. A function of the application's stays its own.
pub fn respell(expr: &mut Expr, state: &SessionState) {
    match expr {
        Expr::RLike { negated, expr: text, pattern, .. } => {
            let test = call("rlike", [take(text), take(pattern)]);
            *expr = match negated {
                true => Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(test) },
                false => test,
            };
        }
        Expr::Floor { expr: time, field: CeilFloorKind::DateTimeField(unit) }
            if *unit != DateTimeField::NoDateTime =>
        {
            *expr = call("date_trunc", [string(&unit.to_string().to_lowercase()), take(time)]);
        }
        Expr::Function(function) => {
            let name = function.name.to_string().to_lowercase();
            let scalar = state.scalar_functions().get(&name);
            let respelt = match scalar.map(|scalar| as_ours(scalar)) {
                Some(None) if name == "date_trunc" && is_free(state, &name) => date_trunc(function),
                Some(None) if name == "replace" && is_free(state, &name) => replace(function),
                Some(Some(_)) => scalar_call(&name, function),
                None if is_free(state, &name) => unknown_call(&name, function),
                _ => None,
            };
            if let Some(respelt) = respelt {
                *expr = respelt;
            }
        }
        _ => {}
    }
}

fn scalar_call(name: &str, function: &mut Function) -> Option<Expr> {
    match (name, &mut arguments(function)?[..]) {
        // DataFusion fits the literals of a CASE to a decimal in another branch, so `if` becomes
        // one before planning.
        ("if", [condition, then, otherwise]) => Some(Expr::Case {
            case_token: AttachedToken::empty(),
            end_token: AttachedToken::empty(),
            operand: None,
            conditions: vec![CaseWhen { condition: take(condition), result: take(then) }],
            else_result: Some(Box::new(take(otherwise))),
        }),
        ("unix_timestamp", []) => Some(call(name, [call("now", [])])),
        // Nanoseconds would not reach the year 9999.
        ("to_timestamp", [text, pattern])
            if text_of(pattern).is_some_and(|it| !it.contains('%') && !it.contains("SSSSSSS")) =>
        {
            Some(call("to_timestamp_micros", [take(text), take(pattern)]))
        }
        ("to_timestamp", [text]) if text_of(text).is_some_and(is_far) => {
            Some(call("to_timestamp_micros", [take(text)]))
        }
        (
            "timestampadd" | "timestampdiff" | "date_add" | "dateadd" | "datediff" | "date_diff",
            [unit, _, _],
        ) => {
            if let Expr::Identifier(Ident { value, quote_style: None, .. }) = &**unit
                && (is_unit(value) || name.starts_with("timestamp"))
            {
                **unit = string(value);
            }
            None
        }
        _ => None,
    }
}

fn is_far(time: &str) -> bool {
    let year = time.split_once('-').and_then(|(year, _)| year.parse::<u16>().ok());
    year.is_some_and(|year| !(1678..2262).contains(&year))
}

/// Gives Spark's short units their full names.
fn date_trunc(function: &mut Function) -> Option<Expr> {
    let unit = arguments(function)?.into_iter().next()?;
    *unit = string(match text_of(unit)?.to_lowercase().as_str() {
        "yyyy" | "yy" => "year",
        "mm" | "mon" => "month",
        "dd" => "day",
        _ => return None,
    });
    None
}

/// Spark's `replace` with two arguments removes the text that it finds.
fn replace(function: &mut Function) -> Option<Expr> {
    let [text, old] = &mut arguments(function)?[..] else { return None };
    Some(call("replace", [take(text), take(old), string("")]))
}

fn unknown_call(name: &str, function: &mut Function) -> Option<Expr> {
    if name == "localtimestamp" {
        return Some(call("to_local_time", [call("now", [])]));
    }
    let (_, synonym) = SYNONYMS.iter().find(|(spelling, _)| *spelling == name)?;
    let is_window = function.over.is_some();
    let FunctionArguments::List(list) = &mut function.args else { return None };
    match (name, &mut list.args[..]) {
        ("count_if", [condition]) => {
            let condition = value_of(condition)?;
            *condition = call("nullif", [take(condition), Expr::value(Value::Boolean(false))]);
        }
        ("first" | "last", [_, flag]) => {
            let Expr::Value(ValueWithSpan { value: Value::Boolean(ignores), .. }) = value_of(flag)?
            else {
                return None;
            };
            function.null_treatment = ignores.then_some(NullTreatment::IgnoreNulls);
            list.args.pop();
        }
        ("listagg", [_]) => list.args.push(argument(string(","))),
        ("max_by" | "min_by", [_, key]) if !is_window => {
            let key = take(value_of(key)?);
            list.args.pop();
            let has_key = Expr::IsNotNull(Box::new(Expr::Nested(Box::new(key.clone()))));
            function.filter = Some(Box::new(match function.filter.take() {
                Some(left) => {
                    Expr::BinaryOp { left, op: BinaryOperator::And, right: Box::new(has_key) }
                }
                None => has_key,
            }));
            let options = OrderByOptions { asc: Some(true), nulls_first: None };
            let order = OrderByExpr { expr: key, options, with_fill: None };
            list.clauses = vec![FunctionArgumentClause::OrderBy(vec![order])];
        }
        ("count_if" | "max_by" | "min_by", _) => return None,
        _ => {}
    }
    if name == "listagg" && !function.within_group.is_empty() {
        let order = std::mem::take(&mut function.within_group);
        list.clauses.push(FunctionArgumentClause::OrderBy(order));
    }
    function.name = ObjectName::from(vec![Ident::new(*synonym)]);
    None
}

/// The arguments of a call, if all are plain expressions.
pub fn arguments(function: &mut Function) -> Option<Vec<&mut Expr>> {
    match &mut function.args {
        FunctionArguments::List(list) => list.args.iter_mut().map(value_of).collect(),
        _ => None,
    }
}

fn value_of(argument: &mut FunctionArg) -> Option<&mut Expr> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value),
        _ => None,
    }
}

fn text_of(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(ValueWithSpan { value: Value::SingleQuotedString(text), .. }) => Some(text),
        _ => None,
    }
}

/// Leaves a NULL in its place.
pub fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::value(Value::Null))
}

fn string(text: &str) -> Expr {
    Expr::value(Value::SingleQuotedString(text.to_owned()))
}

fn argument(value: Expr) -> FunctionArg {
    FunctionArg::Unnamed(FunctionArgExpr::Expr(value))
}

pub fn call<const N: usize>(name: &str, arguments: [Expr; N]) -> Expr {
    Expr::Function(Function {
        name: ObjectName::from(vec![Ident::new(name)]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args: arguments.map(argument).into(),
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}
