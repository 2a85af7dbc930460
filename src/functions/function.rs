//! The overloads of one name, as a function of DataFusion's.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result, ScalarValue, internal_err, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{
    ColumnarValue, Documentation, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility, ident,
};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use itertools::Itertools;

use super::ORIGINALS;
use super::call::Call;
use super::overload::{FunctionBody, Overload, PlannedCall};

#[derive(Debug)]
pub struct Function {
    name: &'static str,
    overloads: &'static [Overload],
    /// DataFusion's function of this name, for the calls that no overload takes.
    pub original: Option<Arc<ScalarUDF>>,
    pub zone: Option<Arc<str>>,
    signature: Signature,
}

impl Function {
    pub fn new(name: &'static str, overloads: &'static [Overload], config: &ConfigOptions) -> Self {
        let original = ORIGINALS.get(name).map(|original| {
            let updated = original.inner().with_updated_config(config);
            updated.map_or_else(|| Arc::clone(original), Arc::new)
        });
        let zone = config.execution.time_zone.as_deref().map(Arc::from);
        let signature = Signature::user_defined(Volatility::Immutable);
        Self { name, overloads, original, zone, signature }
    }

    pub fn configured(&self, config: &ConfigOptions) -> Self {
        Self::new(self.name, self.overloads, config)
    }

    /// The body of the first overload that takes these types, and the types in which it gets them.
    fn choose(&self, given: &[DataType]) -> Option<(&FunctionBody, Vec<DataType>)> {
        self.overloads
            .iter()
            .find_map(|overload| Some((&overload.body, overload.plain_types(given)?)))
    }

    fn original_for(&self, given: &[DataType]) -> Result<&ScalarUDF> {
        if let Some(original) = &self.original {
            return Ok(original);
        }
        let usages = self.overloads.iter().map(Overload::usage).join(" or ");
        plan_err!("{} takes {usages}, not ({})", self.name, given.iter().join(", "))
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn with_updated_config(&self, config: &ConfigOptions) -> Option<ScalarUDF> {
        let is_same = self.zone.as_deref() == config.execution.time_zone.as_deref();
        (!is_same).then(|| self.configured(config).into())
    }

    /// Only a call of DataFusion's original is coerced, since an overload converts its own
    /// arguments. Wrong arguments are refused later, by `return_field_from_args`, whose errors
    /// DataFusion passes on without burying the message.
    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        let original = self.original.as_deref().filter(|_| self.choose(given).is_none());
        let coerced = original.and_then(|original| fields_with_udf(&fields(given), original).ok());
        Ok(coerced.map_or_else(|| given.to_vec(), |fields| types(&fields)))
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of {} may depend on its literals", self.name)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let given = types(call.arg_fields);
        let Some((body, types)) = self.choose(&given) else {
            let original = self.original_for(&given)?;
            fields_with_udf(call.arg_fields, original)?;
            return original.return_field_from_args(call);
        };
        let literals = call.scalar_arguments;
        let data_type = match body {
            FunctionBody::Gives(data_type, _) => data_type.clone(),
            FunctionBody::Derives(derive, _) => {
                let zone = self.zone.clone();
                derive(&PlannedCall { name: self.name, types: &types, literals, zone })?
            }
            FunctionBody::Spark(function) => {
                let call = ReturnFieldArgs { arg_fields: &fields(&types), ..call };
                function.return_field_from_args(call)?.data_type().clone()
            }
            FunctionBody::Means(meaning) => {
                let schema = DFSchema::try_from(Schema::new(fields(&given)))?;
                let columns = schema.fields().iter().map(|field| ident(field.name())).collect();
                coerced(meaning(columns), &schema)?.get_type(&schema)?
            }
        };
        Ok(Arc::new(Field::new(self.name, data_type, true)))
    }

    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        let given: Vec<_> = args.iter().map(|arg| context.get_data_type(arg)).try_collect()?;
        match self.choose(&given) {
            Some((FunctionBody::Means(meaning), _)) => {
                coerced(meaning(args), context.schema()).map(ExprSimplifyResult::Simplified)
            }
            Some(_) => Ok(ExprSimplifyResult::Original(args)),
            None => self.original_for(&given)?.simplify(args, context),
        }
    }

    fn invoke_with_args(&self, given: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let given_types = given.args.iter().map(ColumnarValue::data_type).collect_vec();
        let Some((body, types)) = self.choose(&given_types) else {
            return self.original_for(&given_types)?.invoke_with_args(given);
        };
        let call = Call::new(self, &given, &types)?;
        let values = match body {
            FunctionBody::Gives(_, kernel) | FunctionBody::Derives(_, kernel) => kernel(&call)?,
            FunctionBody::Spark(function) => call.pass_to(function, call.arguments.clone())?,
            FunctionBody::Means(_) => {
                return internal_err!("{} runs only once simplified", self.name);
            }
        };
        Ok(match call.is_constant() {
            true => ColumnarValue::Scalar(ScalarValue::try_from_array(&values, 0)?),
            false => ColumnarValue::Array(values),
        })
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.original.as_ref()?.documentation()
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.zone == other.zone
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

fn coerced(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    Ok(expr.rewrite(&mut TypeCoercionRewriter::new(schema))?.data)
}

fn types(fields: &[FieldRef]) -> Vec<DataType> {
    fields.iter().map(|field| field.data_type().clone()).collect()
}

pub fn fields(types: &[DataType]) -> Vec<FieldRef> {
    let field = |(number, data_type): (usize, &DataType)| {
        Arc::new(Field::new(format!("argument {number}"), data_type.clone(), true))
    };
    (1..).zip(types).map(field).collect()
}
