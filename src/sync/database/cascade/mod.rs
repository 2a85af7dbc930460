//! Applies the foreign-key actions that MySQL does not log, by finding the children in the target.
//!
//! Say deleting a customer deletes her orders, and so their items.
//!
//! 1. The log has the customer's delete, which the source hands to `orders` as a [`Cascade`].
//! 2. [`lookup`] reads the orders of all such customers of the chunk from the target, in one scan.
//! 3. [`replay`] goes through the chunk in order, and puts a delete of each order among its rows.
//! 4. Those deletes are in turn a [`Cascade`] for `items`.
//!
//! Where a target cannot tell which rows a key reaches, it and the tables below it are repaired.

mod lookup;
mod replay;

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::Result;
use itertools::Itertools;

use self::lookup::Lookup;
use self::replay::{CascadeReplay, Children};
use super::mirror::Mirror;
use super::rules::TargetContent;
use crate::format::cast::is_widening;
use crate::format::options::MergeEngine;
use crate::source::change::{Cascade, Chunk, Event, Part};
use crate::source::foreign_keys::{ForeignKey, ReferentialAction};
use crate::source::{Op, SourceName, SourceSchema};
use crate::sync::checkpoint::TableState;

/// Events that call for a repair of `tables`, one for each transaction of the cascade.
fn unresolved<'a>(
    cascade: &Cascade,
    tables: impl Iterator<Item = &'a SourceName>,
    cause: &str,
) -> Vec<Part> {
    let event = Event::Cascaded(format!("a foreign key cascaded, and {cause}"));
    let transactions = cascade.parents.transactions.iter().dedup().collect_vec();
    let all = tables.cartesian_product(transactions);
    all.map(|(table, transaction)| Part::Event {
        table: table.clone(),
        transaction: *transaction,
        event: event.clone(),
    })
    .collect()
}

/// The other tables that a cascade can reach through its own table.
pub fn tables_below(cascade: &Cascade) -> BTreeSet<&SourceName> {
    let own = &cascade.keys[cascade.key].table;
    let below = cascade.keys.following(cascade.key).into_iter().map(|key| &cascade.keys[key].table);
    below.filter(|table| *table != own).collect()
}

/// Calls for a repair of the tables below a cascade whose changed rows are not known.
pub fn give_up_below(cascade: &Cascade) -> Vec<Part> {
    let own = &cascade.keys[cascade.key].table;
    let cause = format!(
        "no current mirror of all of {own} tells where to: sync that table in the same statement"
    );
    unresolved(cascade, tables_below(cascade).into_iter(), &cause)
}

/// Calls for a repair of the cascade's own table, and of the tables below it.
pub fn give_up(cascade: &Cascade, cause: &str) -> Vec<Part> {
    let own = unresolved(cascade, [&cascade.keys[cascade.key].table].into_iter(), cause);
    [own, give_up_below(cascade)].concat()
}

/// Takes a table's cascades out of the parts.
pub fn take_cascades(parts: &mut Vec<Part>, table: &SourceName) -> Vec<Cascade> {
    let taken =
        parts.extract_if(.., |part| matches!(part, Part::Cascade(_)) && part.table() == table);
    taken
        .filter_map(|part| if let Part::Cascade(cascade) = part { Some(cascade) } else { None })
        .collect()
}

impl Mirror {
    /// Resolves the cascades of a spooled chunk. Their effect on other tables was handled when the
    /// driver read the chunk.
    pub async fn resolve_own(&mut self, chunk: &mut Chunk) -> Result<()> {
        let mut parts = std::mem::take(&mut chunk.parts);
        let cascading = parts.iter().filter(|part| matches!(part, Part::Cascade(_)));
        for table in cascading.map(|part| part.table().clone()).unique().collect_vec() {
            let further = self.resolve(chunk, &table, &mut parts).await?;
            parts.extend(further.into_iter().filter(|part| *part.table() == table));
        }
        chunk.parts = parts;
        Ok(())
    }

    /// Replaces the table's cascades among `parts` by rows. Gives the parts that follow from them.
    pub async fn resolve(
        &mut self,
        chunk: &Chunk,
        table: &SourceName,
        parts: &mut Vec<Part>,
    ) -> Result<Vec<Part>> {
        let (mut further, mut due) = (Vec::new(), Vec::new());
        let followed = self.target.reached.table(table);
        let is_current = followed.is_some_and(|table| {
            matches!(table.state, TableState::Current | TableState::Differing)
        });
        let offset = followed.map(|table| table.mark.offset).unwrap_or_default();
        let first_new = (0..=chunk.ends.len())
            .find(|transaction| is_current && chunk.is_after(*transaction as u32, offset));
        for cascade in take_cascades(parts, table) {
            let within =
                |run| Some(Cascade { parents: cascade.parents.within(&run)?, ..cascade.clone() });
            let first_new = first_new.filter(|_| !self.ignores(&cascade)).unwrap_or(usize::MAX);
            further.extend(within(0..first_new).iter().flat_map(give_up_below));
            due.extend(
                within(first_new..usize::MAX).filter(|cascade| !cascade.parents.ops.is_empty()),
            );
        }
        if due.is_empty() {
            return Ok(further);
        }
        // Commits the position even if no row changes, so that it does not stay behind those of the
        // parent tables.
        self.target.touch();
        match self.apply_cascades(table, &due, parts).await? {
            Ok(_) if !self.target.plan.screen.filters.is_empty() => {
                further.extend(due.iter().flat_map(give_up_below))
            }
            Ok(below) => further.extend(below),
            Err(cause) => further.extend(due.iter().flat_map(|cascade| give_up(cascade, cause))),
        }
        Ok(further)
    }

    /// Whether the cascade only deletes rows that the target would keep anyway.
    fn ignores(&self, cascade: &Cascade) -> bool {
        self.target.table.config().ignore_delete
            && cascade.keys[cascade.key].on_delete == Some(ReferentialAction::Cascade)
            && cascade.parents.ops.iter().all(|op| *op == Op::Delete)
            && !cascade
                .keys
                .following(cascade.key)
                .iter()
                .any(|key| cascade.keys[*key].on_delete == Some(ReferentialAction::SetNull))
    }

    /// Puts the cascades' rows among `parts`, and returns the cascades for other tables. The inner
    /// error says why the children cannot be found.
    async fn apply_cascades(
        &mut self,
        table: &SourceName,
        cascades: &[Cascade],
        parts: &mut Vec<Part>,
    ) -> Result<Result<Vec<Part>, &'static str>> {
        let own = |part: &Part| match part {
            Part::Rows(rows) if rows.schema.name == *table => Some(rows.clone()),
            _ => None,
        };
        let all = parts.iter().filter_map(own).collect_vec();
        let Ok(logged) = all.iter().filter(|rows| !rows.ops.is_empty()).at_most_one() else {
            return Ok(Err("its columns changed at the same time"));
        };
        let schema = logged.or(all.last()).map(|rows| &rows.schema).or(self.schemas.get(table));
        let Some(schema) = schema.cloned() else { return Ok(Err("its columns are not known")) };
        let keys = Arc::clone(&cascades[0].keys);
        let involved = cascades
            .iter()
            .flat_map(|cascade| keys.following(cascade.key).into_iter().chain([cascade.key]));
        let involved: BTreeSet<usize> = involved.collect();
        if let Some(cause) = involved.iter().find_map(|key| self.obstacle(&keys[*key], &schema)) {
            return Ok(Err(cause));
        }
        let children = Children::new(&schema, &keys, &involved);
        let none = children.no_rows();
        let mut lookup = Lookup::new(&children, logged.unwrap_or(&none));
        let triggers = children.triggers(cascades)?;
        // Each round finds one more level of a tree.
        let (replayed, pool) = loop {
            let pool = lookup.pool(&self.target.plan.state)?;
            let Some(replay) = CascadeReplay::run(&children, &triggers, &pool)? else {
                return Ok(Err(lookup::INCOMPARABLE));
            };
            match lookup.extend(&replay.sought, &mut self.target).await? {
                Ok(true) => {}
                Ok(false) => break (replay, pool),
                Err(cause) => return Ok(Err(cause)),
            }
        };
        let rows = replayed.rows(&children, &pool)?;
        parts.retain(|part| own(part).is_none_or(|rows| rows.ops.is_empty()));
        parts.push(Part::Rows(rows));
        replayed.cascades_below(&children).map(Ok)
    }

    /// Why the target cannot tell which rows this foreign key changes, if it cannot.
    fn obstacle(&self, key: &ForeignKey, source: &SourceSchema) -> Option<&'static str> {
        let (rules, screen, table) = (self.rules(), &self.target.plan.screen, &self.target.table);
        let is_held = |name: &String| {
            let column =
                source.columns.iter().find(|column| column.name == *name && !column.is_flag);
            let both = column.zip(table.schema().field(name));
            both.is_some_and(|(column, field)| {
                is_widening(&column.data_type.kind, &field.data_type.kind)
            })
        };
        let (is_own, refers_to_it) = (key.table == source.name, key.parent == source.name);
        if rules.content != TargetContent::Rows
            || rules.keeps_extras
            || table.config().merge_engine != MergeEngine::Deduplicate
        {
            Some("the target's rows are not the table's")
        } else if is_own && !key.is_plain {
            Some("only the source knows what that does to these columns")
        } else if is_own && !key.columns.iter().all(is_held)
            || refers_to_it && !key.referenced.iter().all(is_held)
        {
            Some("the target lacks its columns")
        } else if is_own
            && (key.updates_rows() && key.columns.iter().any(|name| screen.reads(name))
                || refers_to_it && !screen.filters.is_empty())
        {
            Some("that bears on rows or values that the statement leaves out")
        } else {
            None
        }
    }
}
