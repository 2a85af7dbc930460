//! `ADD COLUMN name AS expression`: planned over the target's other columns, and stored.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, Volatility};
use datafusion::optimizer::simplify_expressions::{ExprSimplifier, SimplifyContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias};
use itertools::Itertools;

use super::plan::TargetPlan;
use super::{ComputedColumn, stable};
use crate::format::arrow::arrow_schema;
use crate::format::fit::fit;
use crate::format::schema::TableSchema;
use crate::format::types::{DataField, DataType};
use crate::functions::spellings::respell;
use crate::source::SourceColumn;
use crate::walk::walk_expressions_mut;

/// A computed column or a `WHERE` condition, planned and ready to evaluate.
pub struct Computed {
    pub column: SourceColumn,
    /// The names of the columns that the expression reads.
    pub inputs: Vec<String>,
    input_schema: SchemaRef,
    expression: Arc<dyn PhysicalExpr>,
}

impl Computed {
    /// Plans each of the target's computed columns over the other columns of `schema`.
    pub fn plan(plan: &TargetPlan, schema: &TableSchema) -> Result<Vec<Self>> {
        let declared = &plan.computed;
        if declared.is_empty() {
            return Ok(Vec::new());
        }
        let others = schema.fields.iter().filter(|field| !plan.computes(&field.name));
        let others = others.map(DataField::to_nullable).collect_vec();
        declared.iter().map(|computed| Self::new(computed, &others, &plan.state)).collect()
    }

    pub fn new(
        declared: &ComputedColumn,
        fields: &[DataField],
        state: &SessionState,
    ) -> Result<Self> {
        Self::over(declared, fields, state)
            .map_err(|error| error.context(cannot_compute(&declared.name)))
    }

    fn over(declared: &ComputedColumn, fields: &[DataField], state: &SessionState) -> Result<Self> {
        let expr = with_exact_names(respelt(declared.expression.clone(), state), fields);
        let schema = DFSchema::try_from(arrow_schema(fields))?;
        let logical = state
            .create_logical_expr_from_sql_expr(ExprWithAlias { expr, alias: None }, &schema)?;
        let logical = stable::in_any_session(logical, &schema)?;
        let varies = |expr: &Expr| {
            Ok(
                matches!(expr, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable),
            )
        };
        if logical.exists(varies)? {
            return plan_err!(
                "{} is not immutable, so an update could not find the row again",
                declared.expression
            );
        }
        let read = logical.column_refs();
        let is_read = |field: &&DataField| read.iter().any(|column| column.name == field.name);
        let inputs = fields.iter().filter(is_read).collect_vec();
        let input_schema = arrow_schema(inputs.iter().copied());
        let expression = physical(declared, logical, &input_schema, state)?;
        let data_type = DataType::from_arrow(&expression.data_type(&input_schema)?, true)?;
        Ok(Self {
            column: SourceColumn {
                comment: declared.comment.clone(),
                ..SourceColumn::new(&declared.name, data_type)
            },
            inputs: inputs.iter().map(|field| field.name.clone()).collect(),
            input_schema,
            expression,
        })
    }

    /// `inputs` are the columns that [`Self::inputs`] names. The result has the column's own type.
    pub fn evaluate(&self, inputs: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch =
            RecordBatch::try_new_with_options(Arc::clone(&self.input_schema), inputs, &options)?;
        let values = self.expression.evaluate(&batch).and_then(|values| values.into_array(rows));
        let values = values.map_err(|error| error.context(cannot_compute(&self.column.name)))?;
        fit(&values, &DataField::new(0, &self.column.name, self.column.data_type.clone()))
    }
}

pub fn cannot_compute(name: &str) -> String {
    match name {
        ComputedColumn::FILTER => "cannot compute the WHERE clause".into(),
        _ => format!("cannot compute the column {name}"),
    }
}

/// Simplified first, because functions such as `coalesce` run only as what they simplify to.
fn physical(
    declared: &ComputedColumn,
    expr: Expr,
    schema: &SchemaRef,
    state: &SessionState,
) -> Result<Arc<dyn PhysicalExpr>> {
    let schema = Arc::new(DFSchema::try_from(Arc::clone(schema))?);
    let simplifier =
        ExprSimplifier::new(SimplifyContext::builder().with_schema(Arc::clone(&schema)).build());
    let checked = (declared.checked)(simplifier.coerce(expr, &schema)?, &schema)?;
    state.create_physical_expr(simplifier.simplify(checked)?, &schema)
}

fn respelt(mut expression: ast::Expr, state: &SessionState) -> ast::Expr {
    let _ = walk_expressions_mut(&mut expression, |expr| {
        respell(expr, state);
        ControlFlow::<()>::Continue(())
    });
    expression
}

/// An unquoted name finds its column whatever the case.
fn with_exact_names(mut expression: ast::Expr, fields: &[DataField]) -> ast::Expr {
    let _ = walk_expressions_mut(&mut expression, |expr| {
        let name = match expr {
            ast::Expr::Identifier(name) => Some(name),
            ast::Expr::CompoundIdentifier(names) => names.first_mut(),
            _ => None,
        };
        if let Some(name) = name.filter(|name| name.quote_style.is_none()) {
            let exact = fields.iter().find(|field| field.name == name.value);
            let alike = fields.iter().filter(|field| field.name.eq_ignore_ascii_case(&name.value));
            if let Some(field) = exact.or_else(|| alike.exactly_one().ok()) {
                *name = ast::Ident::with_quote('"', &field.name);
            }
        }
        ControlFlow::<()>::Continue(())
    });
    expression
}
