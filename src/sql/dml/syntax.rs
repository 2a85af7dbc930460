//! Brings UPDATE, DELETE and MERGE to one form, and refuses the clauses that we do not act on.

use datafusion::common::{Result, not_impl_err, plan_err};
use datafusion::sql::sqlparser::ast::{
    Assignment, AssignmentTarget, Delete, Expr, FromTable, Ident, Merge, MergeAction, MergeClause,
    MergeClauseKind, MergeInsertExpr, MergeInsertKind, ObjectName, Statement, TableFactor,
    TableWithJoins, Update, UpdateTableFromKind,
};

use crate::sql::ast::table_alias;
use crate::sql::parse::is_star;
use crate::write::dml::{Action, Verb};

/// An UPDATE, DELETE or MERGE in their common form, before any name is resolved.
pub(super) struct ParsedDml {
    pub verb: Verb,
    pub target: TableFactor,
    pub source: DmlSource,
}

/// How a statement finds its rows: by a WHERE, or by the join of a MERGE.
pub(super) enum DmlSource {
    /// `others` is the FROM of an UPDATE or the USING of a DELETE.
    Filtered {
        others: Vec<TableWithJoins>,
        filter: Option<Expr>,
        clause: Box<ParsedClause>,
    },
    Joined {
        source: Box<TableFactor>,
        on: Expr,
        clauses: Vec<ParsedClause>,
    },
}

/// One WHEN clause of a MERGE, or the whole action of an UPDATE or a DELETE.
pub(super) struct ParsedClause {
    pub side: MergeSide,
    pub condition: Option<Expr>,
    pub action: Action,
    pub values: ClauseValues,
}

/// The rows that a clause is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MergeSide {
    Both,
    SourceOnly,
    TargetOnly,
}

/// The new values of a clause, by how they name their columns.
pub(super) enum ClauseValues {
    Named(Vec<(ObjectName, Expr)>),
    /// One for each column of the table.
    InOrder(Vec<Expr>),
    /// The source's columns of the same names.
    Star,
}

impl ParsedDml {
    pub fn of(statement: Statement) -> Result<ParsedDml> {
        match statement {
            Statement::Update(update) => ParsedDml::of_update(update),
            Statement::Delete(delete) => ParsedDml::of_delete(delete),
            Statement::Merge(merge) => ParsedDml::of_merge(merge),
            other => plan_err!("not an UPDATE, DELETE or MERGE: {other}"),
        }
    }

    fn of_update(update: Update) -> Result<ParsedDml> {
        refuse_clauses(
            Verb::Update,
            [
                ("a hint before the table", !update.optimizer_hints.is_empty()),
                (
                    "JOIN before SET (name the other tables after FROM)",
                    !update.table.joins.is_empty(),
                ),
                ("RETURNING", update.returning.is_some() || update.output.is_some()),
                ("OR", update.or.is_some()),
                ("ORDER BY", !update.order_by.is_empty()),
                ("LIMIT", update.limit.is_some()),
            ],
        )?;
        let others = match update.from {
            Some(
                UpdateTableFromKind::BeforeSet(tables) | UpdateTableFromKind::AfterSet(tables),
            ) => tables,
            None => vec![],
        };
        let clause = ParsedClause::unconditional(Action::Update, assigned(update.assignments)?);
        let source = DmlSource::Filtered { others, filter: update.selection, clause };
        Ok(ParsedDml { verb: Verb::Update, target: update.table.relation, source })
    }

    fn of_delete(delete: Delete) -> Result<ParsedDml> {
        let (FromTable::WithFromKeyword(mut from) | FromTable::WithoutKeyword(mut from)) =
            delete.from;
        let target = from.pop().filter(|target| from.is_empty() && target.joins.is_empty());
        let Some(target) = target.filter(|_| delete.tables.is_empty()) else {
            return not_impl_err!(
                "DELETE takes one table after FROM: name the other tables after USING"
            );
        };
        refuse_clauses(
            Verb::Delete,
            [
                ("a hint before the table", !delete.optimizer_hints.is_empty()),
                ("RETURNING", delete.returning.is_some() || delete.output.is_some()),
                ("ORDER BY", !delete.order_by.is_empty()),
                ("LIMIT", delete.limit.is_some()),
            ],
        )?;
        let clause = ParsedClause::unconditional(Action::Delete, vec![]);
        let others = delete.using.unwrap_or_default();
        let source = DmlSource::Filtered { others, filter: delete.selection, clause };
        Ok(ParsedDml { verb: Verb::Delete, target: target.relation, source })
    }

    fn of_merge(mut merge: Merge) -> Result<ParsedDml> {
        refuse_clauses(
            Verb::Merge,
            [
                ("a hint before the table", !merge.optimizer_hints.is_empty()),
                ("RETURNING", merge.output.is_some()),
            ],
        )?;
        let clauses =
            merge.clauses.into_iter().map(ParsedClause::of).collect::<Result<Vec<_>>>()?;
        if clauses.is_empty() {
            return plan_err!("MERGE needs at least one WHEN clause");
        }
        for (index, clause) in clauses.iter().enumerate() {
            let mut earlier = clauses[..index].iter();
            if earlier.any(|earlier| earlier.side == clause.side && earlier.condition.is_none()) {
                return plan_err!(
                    "WHEN clause {} of the MERGE can never apply: an earlier one takes the same rows without a condition",
                    index + 1
                );
            }
        }
        // A source without an alias gets one, or its columns would clash with the target's.
        if let TableFactor::Derived { alias: alias @ None, .. } = &mut merge.source {
            *alias = Some(table_alias(Ident::new("_source")));
        }
        let source = DmlSource::Joined { source: Box::new(merge.source), on: *merge.on, clauses };
        Ok(ParsedDml { verb: Verb::Merge, target: merge.table, source })
    }
}

impl ParsedClause {
    /// The only clause of an UPDATE or a DELETE.
    fn unconditional(action: Action, values: Vec<(ObjectName, Expr)>) -> Box<ParsedClause> {
        let values = ClauseValues::Named(values);
        Box::new(ParsedClause { side: MergeSide::Both, condition: None, action, values })
    }

    fn of(clause: MergeClause) -> Result<ParsedClause> {
        let side = match clause.clause_kind {
            MergeClauseKind::Matched => MergeSide::Both,
            MergeClauseKind::NotMatched | MergeClauseKind::NotMatchedByTarget => {
                MergeSide::SourceOnly
            }
            MergeClauseKind::NotMatchedBySource => MergeSide::TargetOnly,
        };
        let late_where = "WHERE after an action (write WHEN … AND condition THEN)";
        let (action, values) = match clause.action {
            MergeAction::Delete { .. } => (Action::Delete, ClauseValues::Named(vec![])),
            MergeAction::Insert(insert) => {
                refuse_clauses(Verb::Merge, [(late_where, insert.insert_predicate.is_some())])?;
                (Action::Insert, inserted(insert)?)
            }
            MergeAction::Update(update) => {
                let has_where =
                    update.update_predicate.is_some() || update.delete_predicate.is_some();
                refuse_clauses(Verb::Merge, [(late_where, has_where)])?;
                match assigned(update.assignments)? {
                    values if matches!(&values[..], [(name, _)] if is_star(name)) => {
                        (Action::Update, ClauseValues::Star)
                    }
                    values => (Action::Update, ClauseValues::Named(values)),
                }
            }
        };
        if side == MergeSide::TargetOnly && matches!(values, ClauseValues::Star) {
            return plan_err!(
                "WHEN NOT MATCHED BY SOURCE has no source row for SET * to read: name the columns"
            );
        }
        Ok(ParsedClause { side, condition: clause.predicate, action, values })
    }
}

fn refuse_clauses<const N: usize>(verb: Verb, clauses: [(&str, bool); N]) -> Result<()> {
    match clauses.iter().find(|(_, present)| *present) {
        Some((clause, _)) => not_impl_err!("{verb} does not take {clause}"),
        None => Ok(()),
    }
}

fn assigned(assignments: Vec<Assignment>) -> Result<Vec<(ObjectName, Expr)>> {
    let mut pairs = vec![];
    for Assignment { target, value } in assignments {
        match (target, value) {
            (AssignmentTarget::ColumnName(name), value) => pairs.push((name, value)),
            (AssignmentTarget::Tuple(names), Expr::Tuple(values))
                if names.len() == values.len() =>
            {
                pairs.extend(names.into_iter().zip(values));
            }
            (AssignmentTarget::Tuple(mut names), value) if names.len() == 1 => {
                pairs.push((names.remove(0), value))
            }
            (target, _) => {
                return plan_err!("SET {target} needs a list with one value for each column");
            }
        }
    }
    Ok(pairs)
}

fn inserted(insert: MergeInsertExpr) -> Result<ClauseValues> {
    let row = match insert.kind {
        MergeInsertKind::Row if insert.columns.is_empty() => return Ok(ClauseValues::Star),
        MergeInsertKind::Values(mut values) if values.rows.len() == 1 => {
            values.rows.remove(0).content
        }
        _ => return plan_err!("MERGE's INSERT takes either * or one row of VALUES"),
    };
    match insert.columns.len() {
        0 => Ok(ClauseValues::InOrder(row)),
        count if count == row.len() => {
            Ok(ClauseValues::Named(insert.columns.into_iter().zip(row).collect()))
        }
        count => plan_err!("MERGE's INSERT names {count} columns but has {} values", row.len()),
    }
}
