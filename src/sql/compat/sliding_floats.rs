//! DataFusion moves a window's sum of floats on by subtracting the rows that leave it. A NaN then
//! never leaves, and a large value takes the small ones with it. Means, variances, correlations and
//! regressions fare the same.
//!
//! We subtract nothing. The frame is a queue of two stacks, and each entry of the older stack sums
//! up itself and all that came after it there.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::buffer::NullBuffer;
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
    Covariance { of_sample: bool },
    Correlation,
    Slope,
    Intercept,
    Determination,
    MeanOf(usize),
    SquaresOf(usize),
    Products,
}

/// The places of the arguments, as the `regr_` functions name them. A single argument is both.
const Y: usize = 0;
const X: usize = 1;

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
            name @ ("covar_samp" | "covar_pop") => {
                Statistic::Covariance { of_sample: name == "covar_samp" }
            }
            "corr" => Statistic::Correlation,
            "regr_slope" => Statistic::Slope,
            "regr_intercept" => Statistic::Intercept,
            "regr_r2" => Statistic::Determination,
            "regr_avgy" => Statistic::MeanOf(Y),
            "regr_avgx" => Statistic::MeanOf(X),
            "regr_syy" => Statistic::SquaresOf(Y),
            "regr_sxx" => Statistic::SquaresOf(X),
            "regr_sxy" => Statistic::Products,
            _ => return None,
        };
        let (name, signature) =
            (format!("sliding_{}", stock.name()), Signature::variadic_any(Volatility::Immutable));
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

/// The window function that computes a statistic without subtracting.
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
        Ok(Box::new(FrameAccumulator::new(self.statistic, false)))
    }

    fn create_sliding_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(FrameAccumulator::new(self.statistic, true)))
    }
}

/// A summary of some rows, from which every statistic follows. Two summaries can be merged.
#[derive(Clone, Copy, Debug, Default)]
struct Moments {
    count: f64,
    sum: f64,
    means: [f64; 2],
    /// The sums of the squared distances from the means.
    squares: [f64; 2],
    /// The sum of the products of both distances.
    products: f64,
}

impl Moments {
    fn of(row: [f64; 2]) -> Self {
        // These are NaN if a value is not finite.
        let squares = row.map(|value| value * 0.0);
        Self { count: 1.0, sum: row[Y], means: row, squares, products: squares[Y] * squares[X] }
    }

    /// Merges two summaries, by the formula of Chan, Golub and LeVeque.
    fn and(self, other: Self) -> Self {
        if self.count == 0.0 || other.count == 0.0 {
            return if self.count == 0.0 { other } else { self };
        }
        let count = self.count + other.count;
        let distances = [Y, X].map(|of| other.means[of] - self.means[of]);
        let share = other.count / count;
        let between =
            |one: usize, other: usize| distances[one] * distances[other] * self.count * share;
        Self {
            count,
            sum: self.sum + other.sum,
            means: [Y, X].map(|of| self.means[of] + distances[of] * share),
            squares: [Y, X].map(|of| self.squares[of] + other.squares[of] + between(of, of)),
            products: self.products + other.products + between(Y, X),
        }
    }

    fn value_of(self, statistic: Statistic) -> Option<f64> {
        let Self { count, sum, means, squares, products } = self;
        let per_row = |total: f64, of_sample: bool| {
            let freedom = count - f64::from(u8::from(of_sample));
            (freedom > 0.0).then(|| total / freedom + 0.0)
        };
        let slope = || (squares[X] != 0.0).then(|| products / squares[X]);
        let correlation =
            || (!squares.contains(&0.0)).then(|| products / squares[Y].sqrt() / squares[X].sqrt());
        match statistic {
            _ if count == 0.0 => None,
            Statistic::Sum => Some(sum),
            Statistic::Mean => Some(sum / count),
            Statistic::Variance { of_sample } => per_row(squares[Y], of_sample),
            Statistic::Deviation { of_sample } => per_row(squares[Y], of_sample).map(f64::sqrt),
            Statistic::Covariance { of_sample } => per_row(products, of_sample),
            Statistic::Correlation => correlation(),
            Statistic::Slope => slope(),
            Statistic::Intercept => Some(means[Y] - slope()? * means[X]),
            Statistic::Determination => correlation().map(|it| it * it),
            Statistic::MeanOf(argument) => Some(means[argument]),
            Statistic::SquaresOf(argument) => Some(squares[argument] + 0.0),
            Statistic::Products => Some(products + 0.0),
        }
    }
}

/// The rows of a window's frame, as a queue of two stacks.
#[derive(Debug)]
struct FrameAccumulator {
    statistic: Statistic,
    loses_rows: bool,
    /// The oldest row is on top.
    older: Vec<Moments>,
    newer: Vec<[f64; 2]>,
    of_newer: Moments,
}

impl FrameAccumulator {
    fn new(statistic: Statistic, loses_rows: bool) -> Self {
        let (older, newer, of_newer) = Default::default();
        Self { statistic, loses_rows, older, newer, of_newer }
    }
}

impl Accumulator for FrameAccumulator {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let [y, x] = [columns.first(), columns.last()].map(|values| match values {
            Some(values) => {
                Ok(cast(values, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
            }
            None => internal_err!("a statistic takes an argument"),
        });
        for value in y?.iter().zip(&x?).filter_map(|(y, x)| Some([y?, x?])) {
            self.newer.extend(self.loses_rows.then_some(value));
            self.of_newer = self.of_newer.and(Moments::of(value));
        }
        Ok(())
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let nulls = columns.iter().map(|values| values.logical_nulls());
        let nulls = nulls.fold(None, |all, own| NullBuffer::union(all.as_ref(), own.as_ref()));
        for _ in nulls.map_or(0, |nulls| nulls.null_count())..columns[0].len() {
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
        Ok(ScalarValue::Float64(all.value_of(self.statistic)))
    }

    fn size(&self) -> usize {
        size_of::<Self>()
            + self.older.capacity() * size_of::<Moments>()
            + self.newer.capacity() * size_of::<[f64; 2]>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window has no partial state")
    }
}
