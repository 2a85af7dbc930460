//! `EXCLUDING COLUMNS` and `WHERE`. They act on a source's rows before anything else does, so what
//! they leave out reaches no file. A *mask*, which is a computed column that reads an excluded one,
//! is computed here too.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::compute::nullif;
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::sql::sqlparser::ast::Expr;
use itertools::Itertools;

use super::ComputedColumn;
use super::computed::{Computed, cannot_compute};
use super::convert::convert;
use super::evolve::to_field;
use super::hints::reset_of;
use super::plan::TargetPlan;
use crate::format::schema::TableSchema;
use crate::format::schema_change::ColumnPosition;
use crate::format::types::TypeKind;
use crate::source::change::{Changes, ColumnValues};
use crate::source::schema::{NamePattern, Variety};
use crate::source::{Op, SourceColumn, SourceName, SourceSchema};
use crate::table::TableName;
use crate::walk::walk_expressions;

const LOG_WHOLE_ROWS: &str =
    "give that table REPLICA IDENTITY FULL, or in MySQL set binlog_row_image=FULL";

/// The columns and rows that a statement keeps out of one target.
#[derive(Default)]
pub struct Screen {
    pub target: String,
    /// The excluded columns, matched in any letter case. The source must have each, since a renamed
    /// one would otherwise get in.
    pub names: Vec<String>,
    /// Patterns of excluded columns. Each matches `column` or `table.column`, in any letter case.
    pub patterns: Vec<NamePattern>,
    /// The computed columns that read an excluded one.
    pub masks: Vec<ComputedColumn>,
    /// The `WHERE` conditions, all of which a row must pass.
    pub filters: Vec<ComputedColumn>,
}

impl Screen {
    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.patterns.is_empty() && self.filters.is_empty()
    }

    pub fn excludes(&self, column: &str) -> bool {
        let qualified = format!("{}.{column}", self.target);
        let matches = |it: &NamePattern| it.matches(column) || it.matches(&qualified);
        self.is_named(column) || self.patterns.iter().any(matches)
    }

    fn is_named(&self, column: &str) -> bool {
        self.names.iter().any(|name| name.eq_ignore_ascii_case(column))
    }

    pub fn hides_input_of(&self, computed: &ComputedColumn) -> bool {
        names_in(computed).iter().any(|name| self.excludes(name))
    }

    /// Whether a change to this column can change which rows pass, or a mask.
    pub fn reads(&self, column: &str) -> bool {
        let mut names = self.filters.iter().chain(&self.masks).flat_map(names_in);
        names.any(|name| name.eq_ignore_ascii_case(column))
    }

    /// Refuses a new column that may be an excluded one under another name: the excluded column has
    /// gone, or the new one stands at its position. `earlier` is a past
    /// [`SourceSchema::unscreened`].
    pub fn check_not_renamed(&self, earlier: &[String], source: &SourceSchema) -> Result<()> {
        let now = &source.unscreened;
        let is_new = |name: &&String| !earlier.contains(name) && !self.excludes(name);
        for (place, old) in earlier.iter().enumerate().filter(|(_, name)| self.excludes(name)) {
            let anywhere = now.iter().find(is_new).filter(|_| !now.contains(old));
            if let Some(new) = now.get(place).filter(is_new).or(anywhere) {
                return plan_err!(
                    "the new column {new} of {} may be the excluded {old} under another name: exclude \
                     it too, or let it in with {}",
                    source.name,
                    reset_of(&self.target)
                );
            }
        }
        Ok(())
    }

    /// Refuses a target that got an excluded column before it was excluded.
    pub fn check_absent_from(&self, schema: &TableSchema, table: &TableName) -> Result<()> {
        let is_mask = |name: &str| self.masks.iter().any(|mask| mask.name == name);
        let is_own = |name: &str| !self.is_named(name) && name.starts_with('_');
        match schema.fields.iter().find(|field| {
            self.excludes(&field.name) && !is_mask(&field.name) && !is_own(&field.name)
        }) {
            None => Ok(()),
            Some(field) => plan_err!(
                "{table} already holds the excluded column {0}: run ALTER TABLE {table} DROP COLUMN {0}, \
                 and call sys.scrub to erase its values",
                field.name
            ),
        }
    }
}

/// The columns that the expression reads, whole or through a field as in `address.city`.
pub fn names_in(computed: &ComputedColumn) -> Vec<String> {
    let mut names = Vec::new();
    let _ = walk_expressions(&computed.expression, |expr| {
        match expr {
            Expr::Identifier(name) => names.push(name.value.clone()),
            Expr::CompoundIdentifier(path) => names.extend(path.first().map(|it| it.value.clone())),
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
    names
}

/// Applies a target's screen, and keeps what it has planned for each source table.
pub struct Screener {
    plan: Arc<TargetPlan>,
    planned: HashMap<SourceName, PlannedScreen>,
}

/// A screen as it applies to one schema of one source table.
struct PlannedScreen {
    raw: Arc<SourceSchema>,
    screened: Arc<SourceSchema>,
    /// Where each screened column comes from.
    columns: Vec<ScreenInput>,
    filters: Vec<Computed>,
}

enum ScreenInput {
    Column(usize),
    Mask(Box<Computed>),
}

impl Screener {
    pub fn new(plan: &Arc<TargetPlan>) -> Self {
        Self { plan: Arc::clone(plan), planned: HashMap::new() }
    }

    pub fn screen(&self) -> &Screen {
        &self.plan.screen
    }

    pub fn schema(&mut self, raw: &Arc<SourceSchema>) -> Result<Arc<SourceSchema>> {
        match self.plan.screen.is_empty() {
            true => Ok(Arc::clone(raw)),
            false => Ok(Arc::clone(&self.planned(raw)?.screened)),
        }
    }

    pub fn apply(&mut self, mut changes: Changes) -> Result<Changes> {
        if self.plan.screen.is_empty() {
            return Ok(changes);
        }
        let planned = self.planned(&changes.schema)?;
        if !planned.filters.is_empty() {
            changes = filtered(&changes, &planned.filters)?;
        }
        let column = |source: &ScreenInput| match source {
            ScreenInput::Column(index) => Ok(changes.columns[*index].clone()),
            ScreenInput::Mask(mask) => evaluate(mask, &changes),
        };
        let columns = planned.columns.iter().map(column).try_collect()?;
        Ok(Changes { schema: Arc::clone(&planned.screened), columns, ..changes })
    }

    fn planned(&mut self, raw: &Arc<SourceSchema>) -> Result<&PlannedScreen> {
        if self.planned.get(&raw.name).is_none_or(|known| !Arc::ptr_eq(&known.raw, raw)) {
            self.planned.insert(raw.name.clone(), PlannedScreen::new(&self.plan, raw)?);
        }
        Ok(&self.planned[&raw.name])
    }
}

impl PlannedScreen {
    fn new(plan: &TargetPlan, raw: &Arc<SourceSchema>) -> Result<Self> {
        let (screen, table) = (&plan.screen, &raw.name);
        let has = |name: &&String| {
            raw.columns.iter().any(|column| column.name.eq_ignore_ascii_case(name))
        };
        if let Some(name) = screen.names.iter().find(|name| !has(name)) {
            return plan_err!(
                "EXCLUDING COLUMNS names {name}, which {table} does not have: give its new name if it \
                 was renamed, and else take it out"
            );
        }
        let is_whole_row =
            |it: &&SourceColumn| it.variety == Variety::WholeRow && !screen.excludes(&it.name);
        if let Some(whole) = raw.columns.iter().find(is_whole_row)
            && !(screen.names.is_empty() && screen.patterns.is_empty())
        {
            return plan_err!(
                "EXCLUDING COLUMNS cannot take a field out of {0}, which holds all of a row of {table}: \
                 exclude {0}, and compute what you want of it with ADD COLUMN",
                whole.name
            );
        }
        let is_kept = |key: &Vec<String>| !key.iter().any(|name| screen.excludes(name));
        if !is_kept(&raw.primary_key) && plan.table.primary_key.is_empty() {
            return plan_err!(
                "the key ({}) of {table} is excluded: keep it, or declare another with PRIMARY KEY in AS TABLE",
                raw.primary_key.join(", ")
            );
        }
        let fields = raw.columns.iter().map(|column| to_field(column).to_nullable()).collect_vec();
        let kept =
            raw.columns.iter().enumerate().filter(|(_, column)| !screen.excludes(&column.name));
        let mut columns =
            kept.map(|(index, column)| (column.clone(), ScreenInput::Column(index))).collect_vec();
        let mut old_columns = raw.old_columns.clone();
        let compile = |declared: &ComputedColumn| Computed::new(declared, &fields, &plan.state);
        for declared in &screen.masks {
            let mask = compile(declared)?;
            if let Some(sent) = &mut old_columns
                && mask.inputs.iter().all(|name| sent.contains(name))
            {
                sent.push(declared.name.clone());
            }
            let after = |name: &str| {
                columns.iter().position(|(column, _)| column.name.eq_ignore_ascii_case(name))
            };
            let place = match &declared.position {
                Some(ColumnPosition::First) => Some(0),
                Some(ColumnPosition::After(name)) => after(name).map(|index| index + 1),
                _ => None,
            };
            columns.insert(
                place.unwrap_or(columns.len()),
                (mask.column.clone(), ScreenInput::Mask(Box::new(mask))),
            );
        }
        let filters: Vec<_> = screen.filters.iter().map(compile).try_collect()?;
        if filters.iter().any(|filter| filter.column.data_type.kind != TypeKind::Boolean) {
            return plan_err!("the WHERE clause for {table} must be a condition");
        }
        let (described, columns): (Vec<SourceColumn>, _) = columns.into_iter().unzip();
        let screened = SourceSchema {
            columns: described,
            primary_key: Some(raw.primary_key.clone()).filter(is_kept).unwrap_or_default(),
            unique_keys: raw.unique_keys.iter().filter(|key| is_kept(key)).cloned().collect(),
            old_columns,
            unscreened: raw.columns.iter().map(|column| column.name.clone()).collect(),
            ..SourceSchema::clone(raw)
        };
        Ok(Self { raw: Arc::clone(raw), screened: Arc::new(screened), columns, filters })
    }
}

/// Evaluates a mask or a filter. The result is marked as unchanged where an input is. Errors quote
/// no input, since it may be an excluded value.
fn evaluate(computed: &Computed, changes: &Changes) -> Result<ColumnValues> {
    let (schema, name) = (&changes.schema, &computed.column.name);
    let places = computed.inputs.iter().filter_map(|input| schema.position_of(input));
    let inputs = places.map(|index| {
        let field = to_field(&schema.columns[index]);
        convert(changes.columns[index].clone(), &field.data_type.kind, &field, schema.zone)
    });
    let inputs: Vec<ColumnValues> = inputs.try_collect()?;
    if let Some(index) =
        inputs.iter().position(|input| input.unfit.iter().any(|unfit| !unfit.is_adjusted))
    {
        return exec_err!(
            "cannot compute {name} for {}: a value of {} does not fit its type. Choose another with 'type-mapping'",
            schema.name,
            computed.inputs[index]
        );
    }
    let in_whole_rows = |input: &ColumnValues| {
        input.unchanged.iter().copied().filter(|row| !changes.ops[*row].is_only_key()).collect_vec()
    };
    if !inputs.iter().map(in_whole_rows).all_equal() {
        return exec_err!(
            "cannot compute {name}, since the log of {} leaves out an unchanged value: {LOG_WHOLE_ROWS}",
            schema.name
        );
    }
    let unchanged =
        inputs.iter().map(|input| &input.unchanged).kmerge().dedup().copied().collect_vec();
    let rows = changes.ops.len();
    let values = || inputs.iter().map(|input| Arc::clone(&input.values));
    // An old row may have placeholders for unsent values. If the expression fails, it is tried
    // again with NULL in those rows.
    let without_fillers = |_| {
        let mask = (0..rows).map(|row| Some(unchanged.binary_search(&row).is_ok())).collect();
        computed.evaluate(values().map(|values| nullif(&values, &mask)).try_collect()?, rows)
    };
    let Ok(values) = computed.evaluate(values().collect(), rows).or_else(without_fillers) else {
        return exec_err!(
            "{} for a row of {}, whose values are not shown: guard the expression with TRY_CAST or CASE",
            cannot_compute(name),
            schema.name
        );
    };
    Ok(ColumnValues { unchanged, ..values.into() })
}

/// Keeps the changes that pass. An update into or out of the filter becomes an insert or a delete.
/// If the log has only the old key, a later lookup tells whether the target has the row.
fn filtered(changes: &Changes, filters: &[Computed]) -> Result<Changes> {
    let verdicts: Vec<ColumnValues> =
        filters.iter().map(|filter| evaluate(filter, changes)).try_collect()?;
    if verdicts.iter().flat_map(|verdict| &verdict.unchanged).any(|row| changes.ops[*row].is_new())
    {
        return exec_err!(
            "cannot filter {}, whose log leaves out an unchanged value: {LOG_WHOLE_ROWS}",
            changes.schema.name
        );
    }
    let passes = |row: usize| {
        verdicts
            .iter()
            .all(|verdict| verdict.values.is_valid(row) && verdict.values.as_boolean().value(row))
    };
    let mut kept = Vec::with_capacity(changes.ops.len());
    for (row, op) in changes.ops.iter().enumerate() {
        let old =
            row.checked_sub(1).map(|old| (old, changes.ops[old])).filter(|(_, op)| op.is_before());
        let old = old.map(|(old, op)| (op == Op::BeforeKey || passes(old)).then_some((old, op)));
        match (op, old) {
            (Op::Before | Op::BeforeKey, _) => {}
            (Op::DeleteKey, _) => kept.push((row, *op)),
            (Op::After, Some(Some(old))) if passes(row) => kept.extend([old, (row, Op::After)]),
            (Op::After, Some(Some((old, Op::Before)))) if !changes.schema.is_described => {
                kept.push((old, Op::Delete))
            }
            (Op::After, Some(Some((old, _)))) => kept.push((old, Op::Leave)),
            (Op::After, Some(None)) => kept.extend(passes(row).then_some((row, Op::Insert))),
            (Op::After, None) if !passes(row) => kept.push((row, Op::Leave)),
            _ => kept.extend(passes(row).then_some((row, *op))),
        }
    }
    let mut changes = changes.pick(&kept)?;
    if let Some(sent) = changes.schema.old_columns.clone() {
        blank_leaving_rows(&mut changes, &sent)?;
    }
    Ok(changes)
}

/// Blanks all but the key of each row that leaves the filter, since it may hold the new values,
/// which must stay out of the target.
fn blank_leaving_rows(changes: &mut Changes, key: &[String]) -> Result<()> {
    let leaves = |row: usize| changes.ops[row] == Op::Leave;
    let mask = (0..changes.ops.len()).map(|row| Some(leaves(row))).collect();
    for (column, described) in changes.columns.iter_mut().zip(&changes.schema.columns) {
        if !key.contains(&described.name) {
            column.values = nullif(&column.values, &mask)?;
            column.unfit.retain(|unfit| !leaves(unfit.row));
            column.unchanged.retain(|row| !leaves(*row));
        }
    }
    Ok(())
}
