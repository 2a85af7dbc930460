//! Finds the targets of earlier runs, says where they need reading to resume, and makes new ones.

use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use itertools::Itertools;

use super::MessageDriver;
use super::intake::Intake;
use crate::format::options::MergeEngine;
use crate::source::change::{Changes, Chunk, Part};
use crate::source::{MessageOrder, MessageSource, Op, Position, Resume, SourceSchema};
use crate::sync::checkpoint::Checkpoint;
use crate::sync::opening::Opening;
use crate::sync::run::run_concurrently;
use crate::sync::screen::Screener;
use crate::sync::targets::{Target, located};

impl MessageDriver<'_> {
    pub(super) async fn open_known_targets(
        &mut self,
        source: &mut dyn MessageSource,
    ) -> Result<Resume> {
        let tables = self.plan.synced_tables().await?;
        let names = tables.iter().map(|table| table.name().table.clone()).collect_vec();
        self.check_clauses_match(&names).await?;
        self.known = names.len();
        if self.memory.stops.release() {
            self.memory.reached = None;
        }
        let active = names.iter().filter(|name| !self.memory.stops.has(name));
        let openings = run_concurrently(active.map(|name| self.examine(name, None)));
        let openings: Vec<_> = openings.await.into_iter().try_collect()?;
        self.plan.hints.check_reset_matches(names.iter())?;
        let is_positioned =
            openings.iter().map(|it| it.stored.is_some() || it.resets).collect_vec();
        let installed = run_concurrently(openings.into_iter().map(|it| it.install(self.run))).await;
        let mut committed = Vec::new();
        for (target, is_positioned) in installed.into_iter().zip(is_positioned) {
            let target = target?;
            let (name, position) = (target.plan.name.clone(), target.committed.position.clone());
            self.admit(target);
            match source.check(&position) {
                Ok(()) => committed.extend(is_positioned.then_some(position)),
                Err(error) => self.stop(&name, error, None).await?,
            }
        }
        self.starts_again = false;
        Ok(self.resume(committed))
    }

    /// Refuses a `FOR TABLE` that matches nothing. Listing the source's tables reads messages, so
    /// it is done only if a clause matches no known target.
    async fn check_clauses_match(&self, known: &[String]) -> Result<()> {
        let (plan, mut names) = (&self.plan, known.to_vec());
        if plan.check_clauses_match(names.iter()).is_err() {
            let connector = plan.source.connector();
            for database in connector.list_databases().await? {
                if plan.selector.database.matches(&database) {
                    names.extend(connector.list_tables(&database).await?);
                }
            }
        }
        plan.check_clauses_match(names.iter().filter(|name| plan.selector.matches_table(name)))
    }

    async fn examine(&self, name: &str, source: Option<&Arc<SourceSchema>>) -> Result<Opening> {
        let (plan, table) = (self.plan.for_target(name)?, self.plan.find_target(name).await?);
        let sources =
            Vec::from_iter(source.map(|raw| Screener::new(&plan).schema(raw)).transpose()?);
        let mut opening = Opening::new(plan, table, &sources, &self.identity, self.run).await?;
        opening.check_source(&self.identity)?;
        // Messages are read again over the rows that are there, which only an upsert survives.
        if let Some(table) = opening.table().filter(|_| opening.resets)
            && (!table.schema().is_keyed() || !table.config().aggregates.is_empty())
        {
            return plan_err!(
                "'sync.reset' would apply every message to {} again, and it appends or aggregates: drop the table instead",
                table.name()
            );
        }
        let (filters, name) = (opening.plan.filter_digest(), self.plan.name_of(name));
        // Even a reset, which forgets the stored checkpoint, keeps the rows.
        let stored = opening.stored_checkpoint();
        if stored.is_some_and(|stored| stored.tables.is_empty() && stored.clauses != filters) {
            return plan_err!(
                "{name} was synced under another WHERE clause, and messages cannot mend the rows that it has: \
                 give the same clause, or drop the table"
            );
        }
        opening.checkpoint.clauses = filters;
        opening.check_fit(&sources)?;
        if sources.is_empty() {
            opening.add_computed()?;
        }
        Ok(opening)
    }

    fn admit(&mut self, mut target: Target) {
        let (name, expired) = (target.plan.name.clone(), &mut target.reached.history.expired);
        if self.plan.hints.complete.as_ref().is_some_and(|pattern| pattern.matches(&name)) {
            expired.clear();
        }
        self.memory.expired.extend(expired.iter().cloned());
        let (config, mut order) = (target.table.config(), self.order.lock());
        let own = match target.table.schema().is_keyed() {
            false => MessageOrder::Irrelevant,
            true if config.merge_engine == MergeEngine::Deduplicate => MessageOrder::Mendable,
            true => MessageOrder::Strict,
        };
        // A target that appends cannot take the files that are read again for one that upserts.
        *order = if self.intakes.is_empty() || *order == own { own } else { MessageOrder::Strict };
        if self.run.report.line(&name).state != "partial" {
            self.run.report.set_state(&name, "current", None, false);
        }
        self.intakes.insert(name, Intake::new(target));
    }

    fn resume(&self, committed: Vec<Position>) -> Resume {
        let checkpoints = || self.targets().map(|target| &target.committed);
        // If the patterns have changed or a target was dropped, earlier runs skipped rows that are
        // wanted now.
        let selector = self.selector_to_store();
        let passed_over =
            |it: &Checkpoint| it.selector != selector || it.history.targets > self.known;
        let from = if committed.is_empty() {
            self.memory.reached.clone().filter(|_| self.intakes.is_empty())
        } else if checkpoints().any(passed_over) {
            Some(Position::default())
        } else {
            checkpoints().map(|it| it.position.clone()).reduce(|all, other| all.earliest(&other))
        };
        let mut resume =
            Resume { from, committed, order: Arc::clone(&self.order), ..Resume::default() };
        for history in checkpoints().map(|checkpoint| &checkpoint.history) {
            for (stream, stamp) in &history.stamps {
                resume.stamps.entry(stream.clone()).or_default().insert(*stamp);
            }
            for (topic, table) in history.topics() {
                resume.tables.entry(topic.to_owned()).or_default().insert(table.clone());
            }
        }
        resume
    }

    /// Creates the targets of tables that are new in this chunk. Returns how many of its messages
    /// may be applied, which is fewer than all only with an error that ends the connection.
    pub(super) async fn open_new_targets(&mut self, chunk: &Chunk) -> (usize, Result<()>) {
        for changes in chunk.parts.iter().filter_map(Part::changes) {
            let name = self.plan.target_of(&changes.schema.name).to_owned();
            if self.intakes.contains_key(&name) || self.memory.stops.has(&name) {
                continue;
            }
            let Err(error) = self.open_target(&name, changes).await else { continue };
            let first = changes.since as usize;
            if let Err(error) =
                self.stop(&name, located(&self.plan, chunk, first, error), None).await
            {
                return (first, Err(error));
            }
        }
        (chunk.ends.len(), Ok(()))
    }

    async fn open_target(&mut self, name: &str, changes: &Changes) -> Result<()> {
        let (plan, source) = (&self.plan, &changes.schema);
        let is_keyless = plan.is_whole_database
            && source.primary_key.is_empty()
            && plan.table.primary_key.is_empty();
        let shows_no_row = changes.ops.iter().all(|op| *op == Op::DeleteKey);
        if is_keyless && self.memory.keyless.contains(&source.name) {
            return Ok(());
        }
        if (is_keyless || shows_no_row) && plan.find_target(name).await?.is_none() {
            if is_keyless {
                self.memory.keyless.insert(source.name.clone());
                let reason = format!(
                    "{} has no primary key in its messages, and is skipped: name one with the hint \
                     'key.fields', or sync it with CREATE TABLE … AS TABLE",
                    source.name
                );
                log::warn!("{reason}");
                self.run.report.set_state(name, "skipped", Some(reason), false);
            }
            return Ok(());
        }
        let mut opening = self.examine(name, Some(source).filter(|_| !shows_no_row)).await?;
        if opening.checkpoint.position.0.is_empty() {
            opening.checkpoint.position = self.memory.reached.clone().unwrap_or_default();
            opening.checkpoint.selector = self.selector_to_store();
            opening.checkpoint.history.expired.clone_from(&self.memory.expired);
        }
        opening.checkpoint.history.targets = self.known + 1;
        let mut target = opening.install(self.run).await?;
        self.known += 1;
        self.record_selector();
        // In Kafka, a run may have started at the end, which only this commit remembers.
        if self.plan.is_whole_database || self.plan.source.kind() == "kafka" {
            target.commit().await?;
        }
        self.admit(target);
        Ok(())
    }
}
