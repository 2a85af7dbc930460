//! Conditions, and functions of numbers.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::functions::math::{ceil, signum, trunc};
use datafusion::logical_expr::binary::binary_numeric_coercion;
use datafusion::logical_expr::{Case, Expr, lit};
use datafusion_spark::function::math;
use itertools::Itertools;

use super::call::{Call, strict_cast};
use super::form::Body::{Derives, Means};
use super::form::Kind::{Any, Boolean, Integer, Number};
use super::form::{Form, Planned, form};

pub fn forms() -> Vec<Form> {
    let condition = |it: Vec<Expr>| choice(it[0].clone(), it[1].clone(), it[2].clone());
    vec![
        form("if", &[Boolean, Any, Any], Means(condition)),
        form("isnull", &[Any], Means(|value| value[0].clone().is_null())),
        form("isnotnull", &[Any], Means(|value| value[0].clone().is_not_null())),
        form("mod", &[Number, Number], Means(|pair| pair[0].clone() % pair[1].clone())),
        form("pmod", &[Number, Number], Derives(common_type, pmod)),
        form("sign", &[Number], Means(|number| signum().call(number))),
        form("ceiling", &[Number], Means(|number| ceil().call(number))),
        form("truncate", &[Number, Integer], Means(|number| trunc().call(number))).optional(1),
        form("e", &[], Means(|_| lit(std::f64::consts::E))),
    ]
}

pub fn choice(condition: Expr, then: Expr, otherwise: Expr) -> Expr {
    Expr::Case(Case::new(None, vec![(condition.into(), then.into())], Some(otherwise.into())))
}

fn common_type(call: &Planned) -> Result<DataType> {
    let (left, right) = (&call.types[0], &call.types[1]);
    binary_numeric_coercion(left, right)
        .ok_or_else(|| plan_datafusion_err!("{left} and {right} have no common type: cast one"))
}

fn pmod(call: &Call) -> Result<ArrayRef> {
    let numbers = call.arguments.iter().map(|numbers| strict_cast(numbers, call.returns()));
    call.pass_to(&math::pmod(), numbers.try_collect()?)
}
