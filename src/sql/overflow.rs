//! Makes integer arithmetic in a write fail on overflow, where DataFusion's wraps around.
//!
//! The operators become function calls before anything is optimized, so folded constants are
//! checked too.

use std::sync::Arc;

use datafusion::arrow::compute::kernels::numeric::{add, mul, neg, sub};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, internal_err};
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, Projection,
    ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
    binary_expr, cast,
};
use datafusion::physical_expr_common::datum::apply;

/// Every column keeps its name and type.
pub fn with_checked_arithmetic(plan: LogicalPlan) -> Result<LogicalPlan> {
    let checked = plan.transform_up_with_subqueries(|node| {
        let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
        let node = node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(check_arithmetic(expr, &schema)?.update_data(|expr| name.restore(expr)))
        });
        node?.transform_data(|node| check_sums(node, &schema))
    });
    Ok(checked?.data)
}

/// Adds 64-bit integers up as decimals, whose cast back fails where the sum would wrap around.
fn check_sums(node: LogicalPlan, input: &DFSchema) -> Result<Transformed<LogicalPlan>> {
    if !matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_)) {
        return Ok(Transformed::no(node));
    }
    let (schema, names) = (Arc::clone(node.schema()), NamePreserver::new(&node));
    let widened = node.map_expressions(|expr| {
        let name = names.save(&expr);
        let expr = expr.transform_down(|expr| Ok(widen_sum(expr, input)))?;
        Ok(expr.update_data(|expr| name.restore(expr)))
    })?;
    if !widened.transformed {
        return Ok(widened);
    }
    let node = widened.data.recompute_schema()?;
    let fields = schema.fields().iter().zip(node.schema().fields());
    let columns = schema.columns().into_iter().zip(fields).map(|(column, (was, is))| {
        let value = Expr::Column(column.clone());
        match was.data_type() == is.data_type() {
            true => value,
            false => {
                cast(value, was.data_type().clone()).alias_qualified(column.relation, column.name)
            }
        }
    });
    let narrowed = Projection::try_new(columns.collect(), Arc::new(node))?;
    Ok(Transformed::yes(LogicalPlan::Projection(narrowed)))
}

fn widen_sum(mut expr: Expr, input: &DFSchema) -> Transformed<Expr> {
    let arguments = match &mut expr {
        Expr::AggregateFunction(call) if call.func.name() == "sum" => &mut call.params.args[..],
        Expr::WindowFunction(call) if call.fun.name() == "sum" => &mut call.params.args[..],
        _ => &mut [],
    };
    match arguments {
        [term] if matches!(term.get_type(input), Ok(DataType::Int64 | DataType::UInt64)) => {
            *term = cast(term.clone(), DataType::Decimal128(20, 0));
            Transformed::yes(expr)
        }
        _ => Transformed::no(expr),
    }
}

pub fn check_arithmetic(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_integer = |operand: &Expr| operand.get_type(schema).is_ok_and(|kind| kind.is_integer());
    expr.transform_down(|expr| {
        let (op, operands) = match expr {
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply),
                right,
            }) if is_integer(&right) && is_integer(&left) => (op, vec![*left, *right]),
            Expr::Negative(operand) if is_integer(&operand) => (Operator::Minus, vec![*operand]),
            other => return Ok(Transformed::no(other)),
        };
        Ok(Transformed::yes(checked(op).call(operands)))
    })
}

/// Every function that [`check_arithmetic`] can put into a plan.
#[cfg(feature = "ballista")]
pub fn checked_operators() -> impl Iterator<Item = ScalarUDF> {
    [Operator::Plus, Operator::Minus, Operator::Multiply].into_iter().map(checked)
}

fn checked(op: Operator) -> ScalarUDF {
    ScalarUDF::new_from_impl(Checked {
        op,
        signature: Signature::user_defined(Volatility::Immutable),
    })
}

/// `+`, `-` or `*` of two operands, or `-` of one.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    op: Operator,
    signature: Signature,
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.op {
            Operator::Plus => "checked_add",
            Operator::Minus => "checked_subtract",
            _ => "checked_multiply",
        }
    }

    /// The operator's own name, since a member of a grouping set cannot take an alias.
    fn schema_name(&self, operands: &[Expr]) -> Result<String> {
        let unchecked = match operands {
            [left, right] => binary_expr(left.clone(), self.op, right.clone()),
            [operand] => Expr::Negative(Box::new(operand.clone())),
            _ => return self.wrong_count(),
        };
        Ok(unchecked.schema_name().to_string())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let [left, right] = types else { return Ok(types.to_vec()) };
        let (left, right) = BinaryTypeCoercer::new(left, &self.op, right).get_input_types()?;
        Ok(vec![left, right])
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        match types {
            [left, right] => BinaryTypeCoercer::new(left, &self.op, right).get_result_type(),
            [operand] => Ok(operand.clone()),
            _ => self.wrong_count(),
        }
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let types: Vec<_> = call.arg_fields.iter().map(|field| field.data_type().clone()).collect();
        let nullable = call.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(self.name(), self.return_type(&types)?, nullable)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let value = match (&call.args[..], self.op) {
            ([left, right], Operator::Plus) => apply(left, right, add),
            ([left, right], Operator::Minus) => apply(left, right, sub),
            ([left, right], _) => apply(left, right, mul),
            ([operand], _) => {
                let operand = operand.to_array(call.number_rows)?;
                neg(&operand).map(ColumnarValue::Array).map_err(Into::into)
            }
            _ => return self.wrong_count(),
        };
        value.map_err(|error| {
            error.context("an integer result is out of range: cast an operand to a wider type")
        })
    }
}

impl Checked {
    fn wrong_count<T>(&self) -> Result<T> {
        internal_err!("{} takes one or two operands", self.name())
    }
}
