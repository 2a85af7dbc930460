//! Scalar functions that repairs put into plans. Their arguments have been coerced already.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

type ScalarKernel = fn(ScalarFunctionArgs) -> Result<ColumnarValue>;

/// A scalar function as plain data, so that it can be a constant. Its name is its identity.
#[derive(Clone, Copy, Debug)]
pub struct RepairFunction {
    pub name: &'static str,
    pub result: fn(&[FieldRef]) -> Result<FieldRef>,
    pub kernel: ScalarKernel,
}

impl RepairFunction {
    /// A function whose result has the type of its first argument.
    pub const fn keeping_type(name: &'static str, kernel: ScalarKernel) -> Self {
        Self { name, result: like_first, kernel }
    }

    pub fn udf(self) -> ScalarUDF {
        ScalarUDF::new_from_impl(self)
    }

    pub fn call(self, arguments: impl Into<Vec<Expr>>) -> Expr {
        self.udf().call(arguments.into())
    }

    /// Replaces an expression by a call on it.
    pub fn wrap(self, expr: &mut Expr) {
        if self.argument_of(expr).is_none() {
            *expr = self.call([std::mem::take(expr)]);
        }
    }

    /// The first argument, if the expression is a call of this function.
    pub fn argument_of(self, expr: &Expr) -> Option<&Expr> {
        match expr {
            Expr::ScalarFunction(call) if call.name() == self.name => call.args.first(),
            _ => None,
        }
    }
}

/// A result that is NULL only where an argument is.
pub fn result_of(data_type: DataType, arguments: &[FieldRef]) -> Result<FieldRef> {
    let nullable = arguments.iter().any(|field| field.is_nullable());
    Ok(Arc::new(Field::new("", data_type, nullable)))
}

fn like_first(arguments: &[FieldRef]) -> Result<FieldRef> {
    result_of(arguments[0].data_type().clone(), arguments)
}

/// Runs a kernel on the last argument. A scalar argument gives a scalar result.
pub fn map_values(
    call: &ScalarFunctionArgs,
    kernel: impl FnOnce(&ArrayRef) -> Result<ArrayRef>,
) -> Result<ColumnarValue> {
    match call.args.last() {
        Some(ColumnarValue::Array(values)) => kernel(values).map(ColumnarValue::Array),
        Some(ColumnarValue::Scalar(value)) => {
            ScalarValue::try_from_array(&kernel(&value.to_array()?)?, 0).map(ColumnarValue::Scalar)
        }
        None => internal_err!("the function takes an argument"),
    }
}

impl PartialEq for RepairFunction {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for RepairFunction {}

impl Hash for RepairFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for RepairFunction {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        static ANY: LazyLock<Signature> =
            LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));
        &ANY
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{} gives a whole field", self.name)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        (self.result)(call.arg_fields)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        (self.kernel)(call)
    }
}
