//! Syncs from messages, in which a table first shows itself by a row.
//!
//! Reading resumes from the earliest position of any target. So a new target commits the position
//! before its first row at once, before another can commit past that row.

use std::sync::Arc;

use datafusion::common::{Result, plan_err};

use super::Job;
use crate::source::change::{Changes, Chunk, Part};
use crate::source::{Ended, Position, Resume, Source};
use crate::sync::opening::Opening;
use crate::sync::target::located;

impl Job {
    pub(super) async fn sync_messages(&mut self, source: Box<dyn Source>) -> Result<()> {
        let mut openings = Vec::new();
        for table in self.plan.synced_tables().await? {
            let name = table.name().table.clone();
            let opening =
                Opening::new(&self.plan, &name, &[], &self.identity, self.tally_of(&name)).await?;
            openings.push((name, opening));
        }
        for (name, opening) in openings {
            self.targets.insert(name, opening.install(&self.plan, self.compactor.clone()).await?);
        }
        let resume = self.resume_messages();
        self.reached.clone_from(&resume.from);
        let (_, ended) = self.follow(source, resume, false).await?;
        if ended == Some(Ended::CaughtUp) && self.targets.is_empty() {
            let (kind, selector) = (self.plan.source.kind(), &self.plan.selector);
            if !self.plan.is_whole_database {
                return plan_err!(
                    "the {kind} catalog has no rows of {selector}: SHOW TABLES lists the tables of its messages"
                );
            }
            log::warn!(
                "the {kind} catalog has no rows to sync for the database {}",
                selector.database
            );
        }
        Ok(())
    }

    fn resume_messages(&self) -> Resume {
        let known = || self.targets.values().filter(|target| target.has_position());
        let committed: Vec<_> = known().map(|target| target.committed.position.clone()).collect();
        let selector = self.plan.selector.to_string();
        // Under other patterns, tables that are wanted now were passed over.
        let from = match self.targets.values().map(|target| &target.committed) {
            _ if committed.is_empty() => self.reached.clone().filter(|_| self.targets.is_empty()),
            mut all if all.clone().any(|checkpoint| checkpoint.selector != selector) => {
                all.next().map(|_| Position::default())
            }
            all => all
                .map(|checkpoint| checkpoint.position.clone())
                .reduce(|earliest, other| earliest.earliest(&other)),
        };
        Resume { from, committed, ..Resume::default() }
    }

    /// A target vouches for the current patterns only once they were tried on all that it has.
    pub(super) fn record_selector(&mut self) {
        let Some(reached) = self.reached.as_ref().filter(|_| self.plan.reads_messages()) else {
            return;
        };
        for target in self.targets.values_mut() {
            if target
                .reached
                .position
                .0
                .iter()
                .all(|(stream, offset)| *offset <= reached.get(stream))
            {
                target.reached.selector = self.plan.selector.to_string();
            }
        }
    }

    /// Returns how many of the chunk's messages have a target, and the error if not all do.
    pub(super) async fn open_new_targets(&mut self, chunk: &Chunk) -> (usize, Result<()>) {
        for part in &chunk.parts {
            if let Part::Rows(changes) = part
                && !self.targets.contains_key(self.plan.target_of(part.table()))
                && let Err(error) = self.open_target(changes).await
            {
                let first = changes.since as usize;
                return (first, Err(located(&self.plan, chunk, first, error)));
            }
        }
        (chunk.ends.len(), Ok(()))
    }

    async fn open_target(&mut self, first: &Changes) -> Result<()> {
        let source = &first.schema;
        if self.plan.is_whole_database
            && source.primary_key.is_empty()
            && self.plan.table.primary_key.is_empty()
        {
            let name = self.plan.name_of(self.plan.target_of(&source.name));
            if self.keyless.contains(&source.name)
                || self.plan.find_target(&name.table).await?.is_none()
            {
                self.skip_keyless(&source.name);
                return Ok(());
            }
        }
        let name = self.plan.target_of(&source.name).to_owned();
        let mut opening = Opening::new(
            &self.plan,
            &name,
            &[Arc::clone(source)],
            &self.identity,
            self.tally_of(&name),
        )
        .await?;
        if opening.checkpoint.position.0.is_empty() {
            opening.checkpoint.position = self.reached.clone().unwrap_or_default();
        }
        let mut target = opening.install(&self.plan, self.compactor.clone()).await?;
        // In Kafka, a run may have started at the end, which only this commit remembers.
        if self.plan.is_whole_database || self.plan.source.kind() == "kafka" {
            target.commit(&self.plan).await?;
        }
        self.targets.insert(name, target);
        Ok(())
    }
}
