//! Syncs from a database: a first copy of each table, then one log for all of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::common::{Result, internal_err, plan_err};

use super::Job;
use super::feed::Step;
use crate::source::{Ended, Position, Resume, Source, SourceName, SourceSchema, TableResume};
use crate::sync::opening::Opening;

/// The source tables of each target.
type Sources = BTreeMap<String, Vec<Arc<SourceSchema>>>;

impl Job {
    pub(super) async fn sync_database(&mut self, mut source: Box<dyn Source>) -> Result<()> {
        // Tables that the log showed, but that the database no longer has.
        let mut vanished = BTreeSet::new();
        loop {
            let sources = self.discover(source.as_mut()).await?;
            self.open_targets(source.as_mut(), &sources).await?;
            for (name, tables) in &sources {
                let Some(copied) = self.copy(source, name, tables).await? else { return Ok(()) };
                source = copied;
            }
            let resume = self.resume_database(&vanished);
            // Once the log is past them, their names are free to appear again.
            let until_idle =
                self.control.streaming && resume.ignored.iter().any(|name| vanished.contains(name));
            let ended;
            (source, ended) = self.follow(source, resume, until_idle).await?;
            match ended {
                _ if self.control.stop.is_cancelled() => break,
                Some(Ended::CaughtUp) => break,
                Some(Ended::NewTable(name)) => _ = vanished.insert(name),
                None => vanished.clear(),
            }
        }
        match self.smallest_committed() {
            Some(committed) => source.finish(committed).await,
            None => Ok(()),
        }
    }

    async fn discover(&mut self, source: &mut dyn Source) -> Result<Sources> {
        let synced = self.plan.synced_tables().await?;
        let mut sources: Sources =
            synced.iter().map(|table| (table.name().table.clone(), Vec::new())).collect();
        let needs_key = self.plan.is_whole_database && self.plan.table.primary_key.is_empty();
        for table in source.tables().await? {
            let name = self.plan.target_of(&table.name).to_owned();
            if needs_key
                && table.primary_key.is_empty()
                && synced.iter().all(|synced| synced.name().table != name)
            {
                self.skip_keyless(&table.name);
            } else {
                self.keyless.remove(&table.name);
                sources.entry(name).or_default().push(table);
            }
        }
        Ok(sources)
    }

    /// Checks every new target before it creates any.
    async fn open_targets(&mut self, source: &mut dyn Source, sources: &Sources) -> Result<()> {
        let mut openings = Vec::new();
        for (name, tables) in sources.iter().filter(|(name, _)| !self.targets.contains_key(*name)) {
            let opening =
                Opening::new(&self.plan, name, tables, &self.identity, self.tally_of(name)).await?;
            if !tables.is_empty() || !opening.checkpoint.tables.is_empty() {
                openings.push((name, opening));
            }
        }
        if openings.is_empty() && self.targets.is_empty() {
            let (kind, selector) = (self.plan.source.kind(), &self.plan.selector);
            if !self.plan.is_whole_database {
                return plan_err!(
                    "the {kind} catalog has no table {selector}, or its user may not read it"
                );
            }
            self.check_source_database().await?;
        }
        let names: Vec<_> = sources.values().flatten().map(|table| table.name.clone()).collect();
        let resumed = openings
            .iter()
            .flat_map(|(_, opening)| &opening.checkpoint.tables)
            .map(|table| table.offset);
        source.prepare(&names, resumed.chain(self.smallest_committed()).min()).await?;
        for (name, opening) in openings {
            self.targets
                .insert(name.clone(), opening.install(&self.plan, self.compactor.clone()).await?);
        }
        Ok(())
    }

    async fn check_source_database(&self) -> Result<()> {
        let (kind, wanted) = (self.plan.source.kind(), &self.plan.selector.database);
        if !self.plan.source.list_databases().await?.iter().any(|name| wanted.matches(name)) {
            return plan_err!(
                "the {kind} catalog has no database {wanted}, or its user may not read it"
            );
        }
        log::warn!("{wanted} has no table to sync yet");
        Ok(())
    }

    /// Copies the target's tables that have no position. `None` if the run was stopped.
    async fn copy(
        &mut self,
        mut source: Box<dyn Source>,
        name: &str,
        tables: &[Arc<SourceSchema>],
    ) -> Result<Option<Box<dyn Source>>> {
        let Some(target) = self.targets.get_mut(name) else { return Ok(Some(source)) };
        let due: Vec<_> = tables
            .iter()
            .map(|table| &table.name)
            .filter(|table| target.reached.table(table).is_none())
            .collect();
        if due.is_empty() {
            return Ok(Some(source));
        }
        target.begin_copy();
        for table in due {
            let Some(copied) = self.copy_table(source, name, table).await? else { return Ok(None) };
            source = copied;
        }
        self.report(|progress| progress.copying = None);
        if let Some(target) = self.targets.get_mut(name) {
            target.commit(&self.plan).await?;
        }
        self.failures = 0;
        Ok(Some(source))
    }

    async fn copy_table(
        &mut self,
        source: Box<dyn Source>,
        name: &str,
        table: &SourceName,
    ) -> Result<Option<Box<dyn Source>>> {
        let mut feed = self.feed(source, Step::Copy(table.clone()));
        let mut has_position = false;
        while let Some(chunk) = feed.next().await {
            if let Some(target) = self.targets.get_mut(name) {
                target.apply_copy(&self.plan, &chunk, table).await?;
            }
            has_position = !chunk.ends.is_empty();
            self.report(|progress| progress.copying = Some(table.to_string()));
        }
        let (source, ended) = feed.end().await?;
        match ended? {
            Some(_) if !has_position => {
                internal_err!("the copy of {table} ended without a position")
            }
            ended => Ok(ended.map(|_| source)),
        }
    }

    fn resume_database(&self, vanished: &BTreeSet<SourceName>) -> Resume {
        let checkpoints = || self.targets.values().map(|target| &target.reached);
        let tables: BTreeMap<_, _> = checkpoints()
            .flat_map(|checkpoint| &checkpoint.tables)
            .map(|table| {
                (
                    table.name.clone(),
                    TableResume { offset: table.offset, state: table.state.clone() },
                )
            })
            .collect();
        Resume {
            from: checkpoints()
                .map(|checkpoint| checkpoint.position.clone())
                .min_by_key(Position::log),
            ignored: self
                .keyless
                .union(vanished)
                .filter(|name| !tables.contains_key(name))
                .cloned()
                .collect(),
            tables,
            committed: Vec::new(),
        }
    }
}
