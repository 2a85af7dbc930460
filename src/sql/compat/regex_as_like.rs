//! DataFusion replaces simple regular expressions by other tests. It makes `s ~ '.*'` false for a
//! NULL, and hands a backslash to LIKE, which takes it for an escape. We put such a pattern in a
//! group, which DataFusion leaves alone.

use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, lit};

use super::machinery::plans::text_of;

pub fn mend(expr: &mut Expr, _: &DFSchema) -> Result<()> {
    use Operator::{RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch};
    let Expr::BinaryExpr(BinaryExpr {
        op: RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch,
        right,
        ..
    }) = expr
    else {
        return Ok(());
    };
    let pattern = match &mut **right {
        Expr::Cast(cast) => &mut *cast.expr,
        other => other,
    };
    if let Some(text) = text_of(pattern).filter(|text| *text == ".*" || text.contains(r"\\")) {
        *pattern = lit(format!("({text})"));
    }
    Ok(())
}
