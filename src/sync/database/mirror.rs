//! A target as it follows a database's log: it takes the rows, and notes what calls for a repair.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use datafusion::common::{DataFusionError, Result};
use itertools::Itertools;

use super::repair::has_narrow_key;
use super::rules::{MirrorRules, TargetContent};
use crate::source::change::{Changes, Chunk, Event, Part};
use crate::source::{SourceName, SourceSchema};
use crate::sync::checkpoint::TableState;
use crate::sync::hints::reset_of;
use crate::sync::shape::supplied;
use crate::sync::targets::{ApplyFailure, Target, TargetRole};
use crate::sync::{explain, storable};

/// A target of a database, with what the log has shown of its source tables.
pub struct Mirror {
    pub target: Target,
    /// Each source table as the log last showed it.
    pub schemas: BTreeMap<SourceName, Arc<SourceSchema>>,
    /// When a DDL last called for a repair. The repair waits a little, in case more DDL follows.
    pub altered_at: Option<Instant>,
}

/// Why a mirror cannot go on.
pub enum Halt {
    /// The target needs a repair, and cannot have one. Its position is just before the cause.
    Stopped(String),
    /// The target's table could not be read or written, and its pending rows are dropped.
    Failed(DataFusionError),
}

impl From<DataFusionError> for Halt {
    fn from(error: DataFusionError) -> Self {
        Self::Failed(error)
    }
}

/// A reason for a repair: the source table may differ from what the log has made of the target.
struct Doubt {
    table: SourceName,
    transaction: u32,
    cause: String,
}

impl Mirror {
    pub fn new(target: Target) -> Self {
        Self { target, schemas: BTreeMap::new(), altered_at: None }
    }

    pub fn rules(&self) -> MirrorRules {
        let (plan, table) = (&self.target.plan, &self.target.table);
        MirrorRules::of(plan, table.schema(), table.config(), self.schemas.values().next())
    }

    pub fn state_of(&self, table: &SourceName) -> Option<&TableState> {
        self.target.reached.table(table).map(|followed| &followed.state)
    }

    /// Takes whole transactions, or part of one. Their cascades must be resolved.
    pub async fn apply(&mut self, chunk: &Chunk) -> Result<(), Halt> {
        let (mut doubts, parts) = (self.inspect(chunk), chunk.parts.iter().collect_vec());
        let leaks = self.leaks(chunk);
        let may_leak = !leaks.is_empty();
        doubts.splice(..0, leaks);
        let is_current = |doubt: &&Doubt| self.state_of(&doubt.table) == Some(&TableState::Current);
        if let Some(first) = doubts.iter().filter(is_current).min_by_key(|doubt| doubt.transaction)
            && self.rules().content == TargetContent::History
        {
            let before =
                self.target.apply_whole(chunk, &parts, 0..first.transaction as usize).await;
            return Err(self.stop(before.err(), &format!("{}: {}", first.table, first.cause)));
        }
        if !doubts.is_empty() {
            doubts.iter().for_each(|doubt| self.doubt(&doubt.table, &doubt.cause));
            // The need for a repair is committed before the target gains a column. After that, a
            // restart could no longer detect it.
            if self.target.role == TargetRole::Mirror {
                self.target.commit_earlier().await?;
            }
            if may_leak {
                self.target.role = TargetRole::Skipping;
            }
        }
        match self.write(chunk, &parts).await {
            Err(ApplyFailure::Rows(error)) if self.rules().content != TargetContent::History => {
                // The faulty row may have changed since, so a repair may succeed. If it has not
                // changed, the repair fails with the same error.
                let names =
                    self.target.reached.followed().map(|table| table.name.clone()).collect_vec();
                names.iter().for_each(|name| self.doubt(name, &explain(&error)));
                self.target.role = TargetRole::Skipping;
                self.write(chunk, &parts).await.map_err(DataFusionError::from)?;
            }
            Err(failure) => return Err(self.stop(Some(failure), "")),
            Ok(()) => {}
        }
        self.note_drops(chunk);
        Ok(())
    }

    async fn write(&mut self, chunk: &Chunk, parts: &[&Part]) -> Result<(), ApplyFailure> {
        match chunk.ends.len() {
            0 => self.target.apply_open(chunk, parts).await,
            count => self.target.apply_whole(chunk, parts, 0..count).await,
        }
    }

    fn stop(&self, failure: Option<ApplyFailure>, cause: &str) -> Halt {
        let reset = reset_of(&self.target.plan.name);
        match failure {
            Some(ApplyFailure::Table(error)) => Halt::Failed(error),
            Some(ApplyFailure::Rows(error)) => Halt::Stopped(format!(
                "{}. If it cannot go on from here after that, rebuild it with {reset}",
                explain(&error)
            )),
            None => Halt::Stopped(format!(
                "{cause}. Its rows depend on past changes, so they cannot be repaired: rebuild it with {reset}"
            )),
        }
    }

    /// Marks a source table for a repair, even if it was dropped.
    pub fn doubt(&mut self, table: &SourceName, cause: &str) {
        let cause = storable(cause);
        if let Some(followed) = self.target.reached.table_mut(table) {
            if followed.state == TableState::Dropped {
                followed.state = TableState::Current;
            }
            followed.doubt(&cause);
        }
    }

    /// Finds new columns that may be excluded ones under another name.
    fn leaks(&mut self, chunk: &Chunk) -> Vec<Doubt> {
        let (Target { plan, reached, .. }, mut doubts) = (&mut self.target, Vec::new());
        for part in &chunk.parts {
            let Part::Rows(Changes { schema, since, .. }) = part else { continue };
            let Some(followed) = reached.table_mut(&schema.name) else { continue };
            match plan.screen.check_not_renamed(&followed.unscreened, schema) {
                Ok(()) => followed.unscreened.clone_from(&schema.unscreened),
                Err(error) => doubts.push(Doubt {
                    table: schema.name.clone(),
                    transaction: *since,
                    cause: explain(&error),
                }),
            }
        }
        doubts
    }

    fn inspect(&mut self, chunk: &Chunk) -> Vec<Doubt> {
        let mut doubts = Vec::new();
        for part in &chunk.parts {
            let table = part.table();
            let Some(followed) = self.target.reached.table(table) else { continue };
            let (offset, is_dropped) =
                (followed.mark.offset, followed.state == TableState::Dropped);
            let (transaction, cause) = match part {
                Part::Rows(rows) if !rows.ops.is_empty() && is_dropped => {
                    (rows.since, Some("a table has its name again".into()))
                }
                Part::Rows(rows) => (rows.since, self.note_schema(&rows.schema)),
                Part::Cascade(_) => continue,
                Part::Event { transaction, event, .. } => (
                    *transaction,
                    match event {
                        Event::Resumed => self.schemas.remove(table).and(None),
                        Event::Unlogged(cause) => {
                            self.altered_at = Some(Instant::now());
                            Some(cause.clone())
                        }
                        Event::Cascaded(cause) => {
                            chunk.is_after(*transaction, offset).then(|| cause.clone())
                        }
                        Event::Truncated => {
                            self.target.marks_truncated_rows().then(|| "it was truncated".into())
                        }
                        Event::Gone | Event::SentBy(_) => None,
                    },
                ),
            };
            doubts.extend(cause.map(|cause| Doubt { table: table.clone(), transaction, cause }));
        }
        doubts
    }

    /// Records a source table's schema, and returns the cause if it calls for a repair.
    fn note_schema(&mut self, schema: &Arc<SourceSchema>) -> Option<String> {
        let earlier = self.schemas.insert(schema.name.clone(), Arc::clone(schema));
        let (plan, table) = (Arc::clone(&self.target.plan), self.target.table.clone());
        if earlier.as_ref().is_some_and(|earlier| Arc::ptr_eq(earlier, schema)) {
            return None;
        }
        let is_mirror = self.target.role == TargetRole::Mirror;
        if is_mirror
            && has_narrow_key(&plan, &table, schema)
            && self.rules().content != TargetContent::History
        {
            return Some("its key was widened".into());
        }
        let Some(earlier) = earlier else {
            let columns = supplied(&plan, schema, &table.config().sync).ok()?;
            let mut names = columns.iter().map(|column| &column.name).chain(plan.computed_names());
            let missing = names.find(|name| is_mirror && table.schema().field(name).is_none())?;
            return Some(format!("the target lacks the column {missing}"));
        };
        let dropped = &mut self.target.reached.table_mut(&schema.name)?.dropped_columns;
        let only_in = |one: &SourceSchema, other: &SourceSchema| {
            let names = one.columns.iter().map(|column| column.name.clone());
            names.filter(|name| other.position_of(name).is_none()).collect_vec()
        };
        *dropped = dropped.iter().cloned().chain(only_in(&earlier, schema)).unique().collect();
        let returned = only_in(schema, &earlier).into_iter().find(|name| dropped.contains(name))?;
        self.altered_at = Some(Instant::now());
        Some(format!("the column {returned} was dropped and added again"))
    }

    /// Marks a source table as current after it was read whole. `lacking` are the target's columns
    /// that the read did not have.
    pub fn note_read(&mut self, table: &SourceName, lacking: Vec<String>) {
        let logged = self.schemas.get(table);
        let Some(followed) = self.target.reached.table_mut(table) else { return };
        // The log may have shown a column's drop after the read had its values.
        let is_gone = |name: &String| logged.is_some_and(|it| it.position_of(name).is_none());
        let dropped = followed.dropped_columns.drain(..).filter(is_gone);
        followed.dropped_columns = lacking.into_iter().chain(dropped).unique().collect();
        followed.state = TableState::Current;
    }

    /// Marks dropped tables. This runs after the chunk's rows are written, since a dropped table no
    /// longer holds the log.
    fn note_drops(&mut self, chunk: &Chunk) {
        for part in &chunk.parts {
            match part {
                Part::Event { table, event: Event::Gone, .. } => {
                    if let Some(followed) = self.target.reached.table_mut(table) {
                        followed.note_drop();
                    }
                }
                Part::Event { table, event: Event::Unlogged(cause), .. } => {
                    self.doubt(table, cause)
                }
                _ => {}
            }
        }
    }
}
