//! DataFusion gives a DATE for `day + INTERVAL '1' HOUR`, and so drops the hour. We give a
//! TIMESTAMP, unless the interval is a constant number of whole days or months.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::machinery::operands::{self, Operand};

pub fn mend(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Plus | Operator::Minus, right }) => {
            operands::apply(vec![left, right], schema, widen)
        }
        _ => Ok(()),
    }
}

fn widen(operands: &mut [Operand]) {
    let may_have_hours = |operand: &Operand| {
        matches!(operand.data_type, DataType::Interval(_) | DataType::Duration(_))
            && !is_whole_days(operand.expr)
    };
    if operands.iter().any(may_have_hours) {
        let dates = operands.iter_mut().filter(|operand| operand.data_type == DataType::Date32);
        dates.for_each(|date| date.cast_to(&DataType::Timestamp(TimeUnit::Microsecond, None)));
    }
}

fn is_whole_days(span: &Expr) -> bool {
    match span {
        Expr::Literal(ScalarValue::IntervalMonthDayNano(span), _) => {
            span.is_none_or(|span| span.nanoseconds == 0)
        }
        Expr::Literal(ScalarValue::IntervalDayTime(span), _) => {
            span.is_none_or(|span| span.milliseconds == 0)
        }
        Expr::Literal(ScalarValue::IntervalYearMonth(_), _) => true,
        Expr::Negative(span) => is_whole_days(span),
        // What DataFusion has made of the number in `day + 1`.
        Expr::Cast(cast) => {
            matches!(&*cast.expr, Expr::Cast(seconds) if *seconds.field.data_type() == DataType::Duration(TimeUnit::Second))
        }
        _ => false,
    }
}
