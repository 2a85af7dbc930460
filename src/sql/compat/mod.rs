//! Repairs of DataFusion: one file for each defect, whose first lines say what it is.
//!
//! `tests/it/compat.rs` has a query for each file, and fails once stock DataFusion answers it
//! rightly. The file can then go. Say `SELECT a + 1 FROM t GROUP BY a WITH ROLLUP` is run:
//!
//! 1. [`mend_syntax`] restates what DataFusion's planner would drop or refuse, here the ROLLUP.
//! 2. The analyzer coerces types with our repairs around each step ([`machinery::coercion`]), so
//!    that the `+` fails on overflow. It then restates subqueries.
//! 3. The optimizer's faulty rules run inside the repairs of [`LOGICAL`] and [`PHYSICAL`], which
//!    skip a rule where it is wrong, or hide from it what it would spoil.
//!
//! [`install`] puts the last two into a context, so that a DataFrame means the same as SQL.

mod aggregates_of_casts;
mod aliases_in_order_by;
pub mod argument_errors;
pub mod bracketed_unions;
mod count_distinct_rows;
mod cut_average;
mod date_plus_hours;
mod decimal_division;
mod decimal_identities;
mod distinct_beside_sum;
mod distinct_from_precedence;
mod distinct_statistics;
mod dropped_clauses;
mod eager_case;
mod eager_conjuncts;
mod empty_scalar_subquery;
mod extremes_filter;
mod false_keys;
mod far_truncation;
mod far_years;
mod fetch_first;
mod filter_below_total;
mod filters_by_name;
mod finer_literals;
mod float_order;
mod ignored_clauses;
mod in_list_algebra;
mod inherited_windows;
mod interval_order;
mod keys_of_one_name;
pub mod lateral_unnest;
mod like_escape;
mod lossy_cast_comparisons;
pub mod machinery;
mod merge_join_projections;
mod merged_bounds;
mod mixed_numbers;
mod mixed_times;
mod monotonic_windows;
pub mod names_in_any_case;
mod null_partitions;
mod null_safe_keys;
mod nullability_check;
pub mod outer_join_using;
mod padded_constants;
mod range_frames;
mod regex_as_like;
mod reordered_join_keys;
mod repeated_names;
mod row_in_subquery;
mod rows_with_nulls;
mod set_operation_copies;
mod shared_threshold;
mod similar_to;
mod sliding_booleans;
mod sliding_floats;
mod subquery;
mod text_output;
mod times_of_day;
mod union_names;
mod unmet_order;
mod unstarted_partitions;
mod wrapping_arithmetic;
mod wrapping_sum;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;

use super::bind::{EachExpr, visit};
use crate::walk::WalkMut;
pub use float_order::column_behind;
pub use machinery::coercion::{coerce, coerce_expression};
#[cfg(feature = "ballista")]
pub use machinery::pass_through::{PassThroughExec, Withheld};
use machinery::rules::PhysicalRepair::{Around, Before, SkipIf};
use machinery::rules::{PhysicalRepair, PlanRepair, RepairedPhysicalRule, RepairedRule};

/// Each repair, with the name of the rule that it wraps. A later repair wraps an earlier one.
const LOGICAL: &[(&str, PlanRepair)] = &[
    ("simplify_expressions", in_list_algebra::mend),
    ("simplify_expressions", decimal_identities::mend),
    ("simplify_expressions", finer_literals::mend),
    ("simplify_expressions", float_order::restore_pruning),
    ("decorrelate_lateral_join", subquery::unwrap_uncorrelated),
    ("extract_equijoin_predicate", null_safe_keys::take_no_plain_keys),
    ("eliminate_cross_join", null_safe_keys::keep_apart),
    ("eliminate_cross_join", reordered_join_keys::mend),
    ("push_down_filter", merged_bounds::mend),
    ("push_down_filter", filter_below_total::mend),
    ("single_distinct_aggregation_to_group_by", distinct_beside_sum::mend),
    ("optimize_projections", keys_of_one_name::mend),
];

const PHYSICAL: &[(&str, PhysicalRepair)] = &[
    ("aggregate_statistics", SkipIf(distinct_statistics::counts_distinct)),
    // The next three withhold facts here, before any rule has left out a sort because of them.
    ("aggregate_statistics", Before(shared_threshold::mend)),
    ("aggregate_statistics", Before(padded_constants::mend)),
    ("aggregate_statistics", Before(monotonic_windows::mend)),
    ("aggregate_statistics", Before(text_output::mend)),
    ("FilterPushdown", Around(filters_by_name::mend)),
    ("FilterPushdown(Post)", Around(filters_by_name::mend)),
    ("FilterPushdown(Post)", Around(extremes_filter::mend)),
    ("FilterPushdown(Post)", Around(unstarted_partitions::mend)),
    ("ProjectionPushdown", SkipIf(merge_join_projections::is_filtered_merge_join)),
    ("SanityCheckPlan", Around(unmet_order::mend)),
];

/// The repairs of syntax that run before any name is resolved.
pub fn mend_syntax(state: &SessionState, statement: &mut Statement) -> Result<()> {
    visit(statement, &mut EachExpr(&distinct_from_precedence::regroup))?;
    visit(statement, &mut EachExpr(&rows_with_nulls::mend))?;
    visit(statement, &mut dropped_clauses::ClauseRewriter)?;
    visit(statement, &mut fetch_first::FetchRewriter)?;
    visit(statement, &mut inherited_windows::WindowInliner)?;
    visit(statement, &mut ignored_clauses::ClauseValidator::new(state))
}

/// The repairs of syntax that need every column to be spelt as its table does.
pub fn mend_bound_syntax(state: &SessionState, statement: &mut Statement) -> Result<()> {
    visit(statement, &mut aggregates_of_casts::AggregateRenamer::new(state))?;
    visit(statement, &mut repeated_names::DuplicateRenamer)?;
    visit(statement, &mut aliases_in_order_by::SortKeyRewriter(state))?;
    visit(statement, &mut EachExpr(&times_of_day::as_operator))?;
    visit(statement, &mut row_in_subquery::RowInRewriter)?;
    visit(statement, &mut lateral_unnest::UnnestGrouper)
}

/// The repairs of syntax for a sync's computed column, which is planned on its own.
pub fn mend_expression_syntax(expr: &mut ast::Expr) {
    _ = expr.walk_mut(&mut EachExpr(&distinct_from_precedence::regroup));
    _ = expr.walk_mut(&mut EachExpr(&rows_with_nulls::mend));
}

/// Makes arithmetic fail on overflow. No other repair applies, since the stored values of a
/// computed column must not change.
pub fn check_arithmetic(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let checked =
        |mut part| wrapping_arithmetic::mend(&mut part, schema).map(|()| Transformed::yes(part));
    Ok(expr.transform_up(checked)?.data)
}

/// Readies the state of one statement to plan its SQL.
pub fn install_planners(state: &mut SessionState) -> Result<()> {
    state.register_relation_planner(Arc::new(lateral_unnest::UnnestPlanner))?;
    times_of_day::install(state)?;
    false_keys::install(state)
}

/// Adds our analyzer rule and wraps the optimizer's. The context keeps its own rules and functions.
pub fn install(context: &SessionContext) {
    let shared = context.state_ref();
    let mut state = shared.write();
    let mut analyzer = state.analyzer().clone();
    if analyzer.rules.iter().any(|rule| rule.name() == RepairAnalyzer.name()) {
        return;
    }
    nullability_check::switch_off(state.config_mut().options_mut());
    let coercion = analyzer.rules.iter().position(|rule| rule.name() == "type_coercion");
    analyzer.rules.insert(coercion.unwrap_or(0), Arc::new(RepairAnalyzer));
    let (mut logical, mut physical) =
        (state.optimizers().to_vec(), state.physical_optimizers().to_vec());
    for &(name, repair) in LOGICAL {
        for rule in logical.iter_mut().filter(|rule| rule.name() == name) {
            *rule = Arc::new(RepairedRule { rule: Arc::clone(rule), repair });
        }
    }
    for &(name, repair) in PHYSICAL {
        for rule in physical.iter_mut().filter(|rule| rule.name() == name) {
            *rule = Arc::new(RepairedPhysicalRule { rule: Arc::clone(rule), repair });
        }
    }
    let mut builder = SessionStateBuilder::new_from_existing(state.clone())
        .with_session_id(state.session_id().to_owned())
        .with_optimizer_rules(logical)
        .with_physical_optimizer_rules(physical);
    *builder.analyzer() = Some(analyzer);
    let before = std::mem::replace(&mut *state, builder.build());
    // The builder registers functions in any order, so an alias may have hidden the application's.
    for (name, function) in before.scalar_functions() {
        if state.scalar_functions().get(name).is_some_and(|now| now.name() != function.name()) {
            _ = state.register_udf(Arc::clone(function));
        }
    }
}

/// Adds every function that a repair may leave in a plan, for a process that is sent such plans.
#[cfg(feature = "ballista")]
pub fn register_functions(state: &mut SessionState) {
    use machinery::identity::{OPAQUE, OR_NULL};
    let single = [decimal_division::DIVIDE, interval_order::LENGTH, null_partitions::FOLDER_KEY];
    let all = [
        &[OPAQUE, OR_NULL][..],
        &single,
        &wrapping_arithmetic::FUNCTIONS,
        &float_order::FUNCTIONS,
        &far_truncation::FUNCTIONS,
    ];
    all.concat().into_iter().for_each(|function| _ = state.register_udf(Arc::new(function.udf())));
    let sliding = sliding_floats::FUNCTIONS.iter().map(|(_, ours)| ours);
    for function in sliding.chain([&*wrapping_sum::CHECKED_SUM, &*cut_average::ROUNDED_AVG]) {
        _ = state.register_udaf(Arc::clone(function));
    }
}

/// Coerces types with our repairs, and then rewrites subqueries, unions, keys and COPY.
#[derive(Debug)]
struct RepairAnalyzer;

impl AnalyzerRule for RepairAnalyzer {
    fn name(&self) -> &str {
        "paimon_analysis"
    }

    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        let plan = machinery::coercion::coerce_within(super::variants::mend(plan, options)?, &[])?;
        let plan = union_names::mend(subquery::rewrite(plan)?)?;
        null_partitions::mend(false_keys::hide_keys(plan)?, options)
    }
}
