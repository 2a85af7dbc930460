//! DataFusion takes `x % 1` for 0 and gives `x * 0` the type of the zero, which is right only for
//! integers. It does so only if `x` is never NULL, so while it simplifies we declare the operands
//! of such a decimal nullable.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator};

use super::machinery::identity::{SHIELD, unshield};
use super::machinery::plans::{has_expression, is_constant, map_parts, schema_below};
use super::machinery::rules::{Rewritten, StockRule};

pub fn mend(node: LogicalPlan, simplify: StockRule) -> Rewritten {
    let may_fold = |part: &Expr| {
        matches!(part, Expr::BinaryExpr(BinaryExpr { left, op: Operator::Modulo | Operator::Multiply, right })
            if is_constant(right) || is_constant(left))
    };
    if !has_expression(&node, may_fold) {
        return simplify(node);
    }
    let schema = schema_below(&node)?;
    let shield = |part: Expr| match may_fold(&part) && part.get_type(&schema)?.is_decimal() {
        true => part.map_children(|operand| Ok(Transformed::yes(SHIELD.call([operand])))),
        false => Ok(Transformed::no(part)),
    };
    map_parts(simplify(map_parts(node, shield)?.data)?.data, |part| Ok(unshield(part)))
}
