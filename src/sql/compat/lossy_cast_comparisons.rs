//! DataFusion turns `CAST(x AS t) = literal` into `x = literal` even where the cast changes values,
//! so that `CAST(price AS INT) = 1` would miss 1.25. Such a cast is hidden from it.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable};

use super::machinery::identity::{OPAQUE, collapse};

pub fn mend(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    let is_lossy = match &*expr {
        Expr::Cast(cast) => changes_values(&cast.expr.get_type(schema)?, cast.field.data_type()),
        Expr::TryCast(cast) => !cast.expr.get_type(schema)?.is_string(),
        _ => false,
    };
    if is_lossy {
        OPAQUE.wrap(expr);
    }
    collapse(OPAQUE, expr);
    Ok(())
}

fn changes_values(from: &DataType, to: &DataType) -> bool {
    let scale = |data_type: &DataType| match data_type {
        DataType::Decimal32(_, scale)
        | DataType::Decimal64(_, scale)
        | DataType::Decimal128(_, scale) => Some(*scale),
        other => other.is_integer().then_some(0),
    };
    match (from, to, scale(from), scale(to)) {
        (.., Some(from), Some(to)) => to < from,
        (DataType::Timestamp(_, None), DataType::Timestamp(_, Some(zone)), ..) => {
            !matches!(&**zone, "UTC" | "+00:00")
        }
        _ => from.is_decimal() && to.is_temporal() || from.is_temporal() && to.is_decimal(),
    }
}
