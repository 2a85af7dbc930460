//! DataFusion has no common type for a stored TIME, in milliseconds, and a literal, in nanoseconds.
//! Its planner asks for the types of a select list at once, so our analyzer would come too late.
//!
//! A comparison gets its casts as it is planned. `coalesce` and its like have no such hook, so a
//! [`Lenient`] function stands in for each until the analyzer takes over.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::{DFSchema, Result, internal_err};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, binary_expr, cast,
};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator};
use itertools::Itertools;

use super::machinery::syntax::take;
use crate::functions::is_original;

const FINEST: DataType = DataType::Time64(TimeUnit::Nanosecond);
const IS_DISTINCT_FROM: &str = "IS DISTINCT FROM";

/// Readies the state of one statement.
pub fn install(state: &mut SessionState) -> Result<()> {
    for name in ["coalesce", "greatest", "least", "nullif", "nvl"] {
        if let Some(stock) = state.udf(name).ok().filter(|function| is_original(function)) {
            let signature = Signature::user_defined(Volatility::Immutable);
            state.register_udf(Arc::new(Lenient { stock, signature }.into()))?;
        }
    }
    state.register_expr_planner(Arc::new(TimeComparisonPlanner))
}

/// Puts DataFusion's own function back.
pub fn restore(expr: &mut Expr, _: &DFSchema) -> Result<()> {
    if let Expr::ScalarFunction(call) = expr
        && let Some(lenient) = call.func.inner().downcast_ref::<Lenient>()
    {
        call.func = Arc::clone(&lenient.stock);
    }
    Ok(())
}

fn is_time(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Time32(_) | DataType::Time64(_))
}

/// Makes an operator of `IS [NOT] DISTINCT FROM`, since DataFusion calls an `ExprPlanner` only for
/// operators.
pub fn as_operator(expr: &mut ast::Expr) {
    let (left, op, right) = match expr {
        ast::Expr::IsNotDistinctFrom(left, right) => (left, BinaryOperator::Spaceship, right),
        ast::Expr::IsDistinctFrom(left, right) => {
            (left, BinaryOperator::Custom(IS_DISTINCT_FROM.to_owned()), right)
        }
        _ => return,
    };
    *expr = ast::Expr::BinaryOp { left: take(left).into(), op, right: take(right).into() };
}

#[derive(Debug)]
struct TimeComparisonPlanner;

impl ExprPlanner for TimeComparisonPlanner {
    fn plan_binary_op(
        &self,
        mut test: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::{Custom, Eq, Gt, GtEq, Lt, LtEq, NotEq, Spaceship};
        let is_distinct_from = matches!(&test.op, Custom(name) if name == IS_DISTINCT_FROM);
        if (is_distinct_from || matches!(test.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | Spaceship))
            && let Some(left) = test.left.get_type(schema).ok().filter(is_time)
            && test.right.get_type(schema).is_ok_and(|right| is_time(&right) && right != left)
        {
            (test.left, test.right) = (cast(test.left, FINEST), cast(test.right, FINEST));
        }
        Ok(match is_distinct_from {
            true => {
                PlannerResult::Planned(binary_expr(test.left, Operator::IsDistinctFrom, test.right))
            }
            false => PlannerResult::Original(test),
        })
    }
}

/// Stands in for one of DataFusion's functions during planning, and accepts TIMEs of mixed units.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Lenient {
    stock: Arc<ScalarUDF>,
    signature: Signature,
}

impl ScalarUDFImpl for Lenient {
    fn name(&self) -> &str {
        self.stock.name()
    }

    fn aliases(&self) -> &[String] {
        self.stock.aliases()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{} gives a whole field", self.name())
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let is_mixed = !types.iter().filter(|it| is_time(it)).all_equal();
        let field = |given: &DataType| {
            let widened = if is_mixed && is_time(given) { FINEST } else { given.clone() };
            Arc::new(Field::new("", widened, true))
        };
        let fields = fields_with_udf(&types.iter().map(field).collect_vec(), self.stock.as_ref())?;
        Ok(fields.iter().map(|field| field.data_type().clone()).collect())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        self.stock.return_field_from_args(call)
    }

    fn simplify(&self, arguments: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(ExprSimplifyResult::Simplified(self.stock.call(arguments)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.stock.invoke_with_args(call)
    }
}
