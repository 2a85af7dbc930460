//! Plans an UNNEST as more columns, and more rows, of the tables before it.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{
    Column, NullHandling, Result, TableReference, UnnestOptions, internal_err, not_impl_err,
    plan_err,
};
use datafusion::functions::core::expr_fn::{get_field, greatest};
use datafusion::functions_nested::expr_fn::{array_length, map_keys, map_values, range};
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast, ident, lit,
};
use datafusion::sql::sqlparser::ast::{
    self, Join, JoinConstraint, JoinOperator, TableAlias, TableFactor, Value,
};
use itertools::Itertools;

use super::layout::{Generator, UnnestOutput, UnnestSource, item_type};
use super::{bracketed, reads_columns};

#[derive(Debug)]
pub struct UnnestPlanner;

type PlanningContext<'a> = &'a mut dyn RelationPlannerContext;

impl RelationPlanner for UnnestPlanner {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let planned = |plan, alias| {
            Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias))))
        };
        if let TableFactor::NestedJoin { table_with_joins: tables, alias: None } = &relation
            && tables.joins.is_empty()
            && reads_columns(&tables.relation)
        {
            relation = tables.relation.clone();
        }
        if is_beyond_datafusion(&relation) {
            let one_row = LogicalPlanBuilder::empty(true).build()?;
            return planned(unnest(one_row, relation, false, context)?, None);
        }
        if let TableFactor::NestedJoin { table_with_joins: tables, alias } = &mut relation
            && let Some(join) = tables.joins.pop_if(|join| reads_columns(&join.relation))
        {
            let left = context.plan(bracketed((**tables).clone()))?;
            return planned(joined(left, join, context)?, alias.take());
        }
        Ok(RelationPlanning::Original(Box::new(relation)))
    }
}

fn is_beyond_datafusion(relation: &TableFactor) -> bool {
    let TableFactor::UNNEST { alias, array_exprs, with_offset: false, with_ordinality, .. } =
        relation
    else {
        return false;
    };
    *with_ordinality
        || reads_columns(relation)
        || alias.as_ref().is_some_and(|alias| alias.columns.len() > array_exprs.len())
        || matches!(&array_exprs[..], [ast::Expr::Function(call)] if Generator::marked(call).is_some())
}

fn joined(left: LogicalPlan, join: Join, context: PlanningContext) -> Result<LogicalPlan> {
    use JoinOperator::{CrossJoin, Inner, Left, LeftOuter};
    let is_true = |constraint: &JoinConstraint| match constraint {
        JoinConstraint::On(ast::Expr::Value(literal)) => literal.value == Value::Boolean(true),
        JoinConstraint::On(condition) => condition.to_string() == "1 = 1",
        other => *other == JoinConstraint::None,
    };
    match join.join_operator {
        CrossJoin(on) | JoinOperator::Join(on) | Inner(on) if is_true(&on) => {
            unnest(left, join.relation, false, context)
        }
        Left(on) | LeftOuter(on) if is_true(&on) => unnest(left, join.relation, true, context),
        JoinOperator::Join(JoinConstraint::On(condition))
        | Inner(JoinConstraint::On(condition)) => {
            let rows = unnest(left, join.relation, false, context)?;
            let condition = context.sql_to_expr(condition, rows.schema())?;
            LogicalPlanBuilder::from(rows).filter(condition)?.build()
        }
        _ => not_impl_err!(
            "the UNNEST of a column follows a comma, CROSS JOIN, JOIN … ON or LEFT JOIN … ON true: \
             for another join, unnest in a subquery and join to that"
        ),
    }
}

/// `keeps_empty` gives a row without items one row of NULLs.
fn unnest(
    left: LogicalPlan,
    relation: TableFactor,
    keeps_empty: bool,
    context: PlanningContext,
) -> Result<LogicalPlan> {
    let TableFactor::UNNEST { alias, mut array_exprs, with_ordinality, .. } = relation else {
        return internal_err!("{relation} is not an UNNEST");
    };
    let (generator, is_outer, arguments) = Generator::of(&mut array_exprs, with_ordinality);
    let (mut collections, mut types) = (Vec::new(), Vec::new());
    for argument in arguments {
        let collection = context.sql_to_expr(argument.clone(), left.schema())?;
        let data_type = collection.get_type(left.schema())?;
        if item_type(&data_type).is_none() {
            return plan_err!(
                "only an array or a map can be unnested, and {argument} is {data_type}"
            );
        }
        collections.push(collection);
        types.push(data_type);
    }
    let outputs = generator.outputs(&types, alias.as_ref().map_or(0, |alias| alias.columns.len()));
    let (table, names) = names(generator, &outputs, alias, context)?;

    let kept = left.schema().columns().into_iter().map(Expr::Column).collect_vec();
    let beside_kept = |added: Vec<Expr>| [kept.clone(), added].concat();
    // The collections get names first, so that each is computed once.
    let named = collections.into_iter().enumerate().map(|(at, it)| it.alias(collection_name(at)));
    let arrays = outputs.iter().unique_by(|it| array_name(&it.source)).collect_vec();
    let array_of = |it: &&UnnestOutput| array(&it.source, &types).alias(array_name(&it.source));
    let unnested = arrays.iter().map(|it| Column::from_name(array_name(&it.source))).collect();
    let handling = match keeps_empty || is_outer {
        true => NullHandling::PreserveAndExpandEmpty,
        false => NullHandling::Drop,
    };
    let columns = outputs.iter().zip(names).map(|(output, name)| {
        let item = ident(array_name(&output.source));
        let value = match &output.source {
            UnnestSource::Field(_, field) => get_field(item, field.as_str()),
            _ => item,
        };
        value.alias_qualified(Some(TableReference::bare(table.as_str())), name)
    });
    LogicalPlanBuilder::from(left)
        .project(beside_kept(named.collect()))?
        .project(beside_kept(arrays.iter().map(array_of).collect()))?
        .unnest_columns_with_options(unnested, UnnestOptions::new().with_null_handling(handling))?
        .project(beside_kept(columns.collect()))?
        .build()
}

/// The names of the table and of its columns.
fn names(
    generator: Generator,
    outputs: &[UnnestOutput],
    alias: Option<TableAlias>,
    context: PlanningContext,
) -> Result<(String, Vec<String>)> {
    let own = || outputs.iter().map(|output| output.name.clone());
    let Some(alias) = alias else { return Ok(("unnest".to_owned(), own().collect())) };
    let table = context.normalize_ident(alias.name);
    let names = match alias.columns.len() {
        0 => (outputs.iter())
            .map(|it| if generator.takes_table_name(it) { &table } else { &it.name }.clone())
            .collect(),
        count if count == outputs.len() => {
            alias.columns.into_iter().map(|it| context.normalize_ident(it.name)).collect()
        }
        count => {
            let (needed, own) = (outputs.len(), own().join(", "));
            return plan_err!("{table} has {needed} columns ({own}), but is given {count} names");
        }
    };
    Ok((table, names))
}

fn collection_name(argument: usize) -> String {
    format!("__collection_{argument}")
}

/// The name of the array that is unnested for a column. The fields of a row share one.
fn array_name(source: &UnnestSource) -> String {
    match source {
        UnnestSource::Items(argument) | UnnestSource::Field(argument, _) => {
            format!("__items_{argument}")
        }
        UnnestSource::Keys(argument) => format!("__keys_{argument}"),
        UnnestSource::Values(argument) => format!("__values_{argument}"),
        UnnestSource::Numbers(_) => "__numbers".to_owned(),
    }
}

fn array(source: &UnnestSource, types: &[DataType]) -> Expr {
    let collection = |argument| ident(collection_name(argument));
    match *source {
        UnnestSource::Items(argument) | UnnestSource::Field(argument, _) => collection(argument),
        UnnestSource::Keys(argument) => map_keys(collection(argument)),
        UnnestSource::Values(argument) => map_values(collection(argument)),
        UnnestSource::Numbers(first) => {
            let lengths = types.iter().enumerate().map(|(argument, data_type)| match data_type {
                DataType::Map(..) => array_length(map_keys(collection(argument))),
                _ => array_length(collection(argument)),
            });
            let longest = cast(greatest(lengths.collect()), DataType::Int64);
            range(lit(first), longest + lit(first), lit(1_i64))
        }
    }
}
