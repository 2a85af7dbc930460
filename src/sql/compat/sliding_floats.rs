//! DataFusion moves a window's sum of floats on by subtracting the rows that leave it. A NaN then
//! never leaves, and a large value takes the small ones with it. Means and variances fare the same.
//!
//! We subtract nothing. The frame is a queue of two stacks, and each entry of the older stack sums
//! up itself and all that came after it there.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{DFSchema, Result, ScalarValue, internal_err};
use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, ExprSchemable, Signature, Volatility,
    WindowFunctionDefinition,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Statistic {
    Sum,
    Mean,
    Variance { of_sample: bool },
    Deviation { of_sample: bool },
}

/// Each of DataFusion's functions, and ours in its place.
pub static FUNCTIONS: LazyLock<Vec<(Arc<AggregateUDF>, Arc<AggregateUDF>)>> = LazyLock::new(|| {
    let paired = |stock: Arc<AggregateUDF>| {
        let statistic = match stock.name() {
            "sum" => Statistic::Sum,
            "avg" => Statistic::Mean,
            name @ ("var" | "var_pop") => Statistic::Variance { of_sample: name == "var" },
            name @ ("stddev" | "stddev_pop") => {
                Statistic::Deviation { of_sample: name == "stddev" }
            }
            _ => return None,
        };
        let (name, signature) =
            (format!("sliding_{}", stock.name()), Signature::any(1, Volatility::Immutable));
        Some((stock, Arc::new(Sliding { name, statistic, signature }.into())))
    };
    all_default_aggregate_functions().into_iter().filter_map(paired).collect()
});

pub fn mend(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    let Expr::WindowFunction(call) = &*expr else { return Ok(()) };
    // A frame that only grows is replaced too, since DataFusion may reverse it.
    let frame = &call.params.window_frame;
    let stays = frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded();
    if !stays
        && !call.params.distinct
        && expr.get_type(schema)? == DataType::Float64
        && let Expr::WindowFunction(call) = expr
        && let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun
        && let Some((_, ours)) = FUNCTIONS.iter().find(|(stock, _)| stock == function)
    {
        *function = Arc::clone(ours);
    }
    Ok(())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Sliding {
    name: String,
    statistic: Statistic,
    signature: Signature,
}

impl AggregateUDFImpl for Sliding {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Frame::new(self.statistic, false)))
    }

    fn create_sliding_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Frame::new(self.statistic, true)))
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Moments {
    count: f64,
    sum: f64,
    mean: f64,
    /// The sum of the squared distances from the mean.
    squares: f64,
}

impl Moments {
    fn of(value: f64) -> Self {
        Self { count: 1.0, sum: value, mean: value, squares: value * 0.0 }
    }

    /// By the formula of Chan, Golub and LeVeque.
    fn and(self, other: Self) -> Self {
        if self.count == 0.0 || other.count == 0.0 {
            return if self.count == 0.0 { other } else { self };
        }
        let (count, distance) = (self.count + other.count, other.mean - self.mean);
        let share = other.count / count;
        Self {
            count,
            sum: self.sum + other.sum,
            mean: self.mean + distance * share,
            squares: self.squares + other.squares + distance * distance * self.count * share,
        }
    }
}

#[derive(Debug)]
struct Frame {
    statistic: Statistic,
    loses_rows: bool,
    /// The oldest row is on top.
    older: Vec<Moments>,
    newer: Vec<f64>,
    of_newer: Moments,
}

impl Frame {
    fn new(statistic: Statistic, loses_rows: bool) -> Self {
        Self {
            statistic,
            loses_rows,
            older: Vec::new(),
            newer: Vec::new(),
            of_newer: Moments::default(),
        }
    }
}

impl Accumulator for Frame {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let values = cast(&columns[0], &DataType::Float64)?;
        for value in values.as_primitive::<Float64Type>().iter().flatten() {
            self.newer.extend(self.loses_rows.then_some(value));
            self.of_newer = self.of_newer.and(Moments::of(value));
        }
        Ok(())
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        for _ in columns[0].logical_null_count()..columns[0].len() {
            if self.older.is_empty() {
                let mut all = Moments::default();
                self.of_newer = all;
                self.older.extend(self.newer.drain(..).rev().map(|value| {
                    all = Moments::of(value).and(all);
                    all
                }));
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let all = self.older.last().copied().unwrap_or_default().and(self.of_newer);
        let variance = |of_sample: bool| {
            let freedom = all.count - f64::from(u8::from(of_sample));
            (freedom > 0.0).then(|| all.squares / freedom + 0.0)
        };
        Ok(ScalarValue::Float64(match self.statistic {
            _ if all.count == 0.0 => None,
            Statistic::Sum => Some(all.sum),
            Statistic::Mean => Some(all.sum / all.count),
            Statistic::Variance { of_sample } => variance(of_sample),
            Statistic::Deviation { of_sample } => variance(of_sample).map(f64::sqrt),
        }))
    }

    fn size(&self) -> usize {
        size_of::<Self>()
            + self.older.capacity() * size_of::<Moments>()
            + self.newer.capacity() * size_of::<f64>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window has no partial state")
    }
}
