//! Matches a call's arguments to a procedure's parameters, and reads them as typed values.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use datafusion::common::{Result, not_impl_err, plan_datafusion_err, plan_err};
use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, UnaryOperator, Value,
};
use regex::Regex;

use crate::format::options::{nearest, parse_duration, parse_time};

/// The name and the parameters of a procedure.
pub struct Signature {
    pub name: &'static str,
    /// In Flink's order. Each has its name, and then those that Spark or older releases give it.
    pub parameters: &'static [&'static [&'static str]],
    /// Parameters that are listed only to keep Flink's positions. Passing one is an error.
    pub unsupported: &'static [&'static str],
}

/// The arguments of one call, as text, by the names of their parameters.
pub struct Arguments {
    procedure: &'static str,
    values: HashMap<&'static str, String>,
}

impl Arguments {
    /// NULL and `''` stand for an argument that is left out, as in Flink.
    pub fn bind(signature: &Signature, call: &Function) -> Result<Self> {
        let procedure = signature.name;
        let mut values = HashMap::new();
        for (position, argument) in plain_arguments(call)?.iter().enumerate() {
            let (name, value) = name_and_value(argument)?;
            let parameter = signature.parameter(name, position)?;
            let Some(text) = literal(parameter, value)?.filter(|text| !text.is_empty()) else {
                continue;
            };
            if signature.unsupported.contains(&parameter) {
                return not_impl_err!(
                    "the argument {parameter} of sys.{procedure} is not supported"
                );
            }
            if values.insert(parameter, text).is_some() {
                return plan_err!("the argument {parameter} is given twice");
            }
        }
        Ok(Self { procedure, values })
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    pub fn required(&self, name: &str) -> Result<&str> {
        self.text(name).map_or_else(|| self.missing(name), Ok)
    }

    pub fn missing<T>(&self, name: &str) -> Result<T> {
        plan_err!("sys.{} needs the argument {name}", self.procedure)
    }

    pub fn parsed<T>(
        &self,
        name: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let refusal = |text| {
            plan_datafusion_err!("the argument {name} cannot be '{text}': expected {expected}")
        };
        self.text(name).map(|text| parse(text.trim()).ok_or_else(|| refusal(text))).transpose()
    }

    pub fn positive(&self, name: &str) -> Result<Option<i64>> {
        self.parsed(name, "a whole number, 1 or more", |text| {
            text.parse().ok().filter(|number| *number > 0)
        })
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        let flag = self.parsed(name, "true or false", |text| text.to_lowercase().parse().ok())?;
        Ok(flag.unwrap_or(false))
    }

    pub fn duration(&self, name: &str) -> Result<Option<Duration>> {
        self.parsed(name, "a duration such as 7 d", parse_duration)
    }

    pub fn required_number(&self, name: &str) -> Result<i64> {
        self.parsed(name, "a whole number", |text| text.parse().ok())?
            .map_or_else(|| self.missing(name), Ok)
    }

    /// A regular expression that must match a whole name.
    pub fn pattern(&self, name: &str) -> Result<Option<Regex>> {
        self.parsed(name, "a regular expression", |text| {
            Regex::new(text).and(Regex::new(&format!("^(?:{text})$"))).ok()
        })
    }

    /// Reads `key=value,key=value`.
    pub fn options(&self) -> Result<BTreeMap<String, String>> {
        Ok(BTreeMap::from_iter(
            self.parsed("options", "key=value,key=value", pairs)?.unwrap_or_default(),
        ))
    }

    /// A time, or its epoch milliseconds.
    pub fn required_instant(&self, name: &str) -> Result<i64> {
        let expected = "epoch milliseconds, or a time such as 2024-01-08 10:20:30";
        let instant =
            self.parsed(name, expected, |text| text.parse().ok().or_else(|| parse_time(text)))?;
        instant.map_or_else(|| self.missing(name), Ok)
    }

    /// In epoch milliseconds.
    pub fn time(&self, name: &str) -> Result<Option<i64>> {
        let expected = "a time such as 2024-01-08 10:20:30, in UTC unless it has an offset";
        self.parsed(name, expected, parse_time)
    }
}

impl Signature {
    fn parameter(&self, name: Option<&str>, position: usize) -> Result<&'static str> {
        let (procedure, parameters) = (self.name, self.parameters.iter().map(|names| names[0]));
        let found = match name {
            Some(name) => self
                .parameters
                .iter()
                .find(|names| names.iter().any(|it| it.eq_ignore_ascii_case(name))),
            None => self.parameters.get(position),
        };
        if let Some(names) = found {
            return Ok(names[0]);
        }
        let Some(name) = name else {
            return plan_err!("sys.{procedure} takes at most {} arguments", self.parameters.len());
        };
        let supported = parameters.clone().filter(|it| !self.unsupported.contains(it));
        let advice = match nearest(name, parameters) {
            Some(near) => format!("did you mean {near}?"),
            None => format!("it takes {}", itertools::join(supported, ", ")),
        };
        plan_err!("sys.{procedure} has no argument {name}: {advice}")
    }
}

fn plain_arguments(call: &Function) -> Result<&[FunctionArg]> {
    let has_clause = call.filter.is_some()
        || call.over.is_some()
        || call.null_treatment.is_some()
        || !call.within_group.is_empty();
    match &call.args {
        FunctionArguments::None if !has_clause => Ok(&[]),
        FunctionArguments::List(list)
            if !has_clause
                && list.clauses.is_empty()
                && list.duplicate_treatment.is_none()
                && call.parameters == FunctionArguments::None =>
        {
            Ok(&list.args)
        }
        _ => plan_err!("{} takes a plain list of arguments", call.name),
    }
}

fn name_and_value(argument: &FunctionArg) -> Result<(Option<&str>, &Expr)> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Ok((None, value)),
        FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }
        | FunctionArg::ExprNamed {
            name: Expr::Identifier(name),
            arg: FunctionArgExpr::Expr(value),
            ..
        } => Ok((Some(&name.value), value)),
        _ => plan_err!("{argument} is not an argument: write a value, or name => value"),
    }
}

fn literal(parameter: &str, expr: &Expr) -> Result<Option<String>> {
    let value = match expr {
        Expr::Value(value) => Some(&value.value),
        Expr::TypedString(typed) => Some(&typed.value.value),
        // Flink needs a cast to pass a BIGINT or a NULL.
        Expr::Cast { expr, .. } | Expr::Nested(expr) => return literal(parameter, expr),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
            return Ok(literal(parameter, expr)?.map(|text| format!("-{text}")));
        }
        _ => None,
    };
    match value {
        Some(Value::Null) => Ok(None),
        Some(Value::SingleQuotedString(text) | Value::Number(text, _)) => Ok(Some(text.clone())),
        Some(Value::Boolean(flag)) => Ok(Some(flag.to_string())),
        _ => plan_err!(
            "the argument {parameter} must be a number, a boolean or a string in single quotes, not {expr}"
        ),
    }
}

/// Reads `a=1,b=2`.
pub fn pairs(text: &str) -> Option<Vec<(String, String)>> {
    let pair = |pair: &str| {
        pair.split_once('=').map(|(key, value)| (key.trim().to_string(), value.trim().to_string()))
    };
    text.split(',').map(pair).collect()
}
