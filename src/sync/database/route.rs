//! Hands each target its share of a chunk: screened, and with the rows that foreign keys changed.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::common::Result;

use super::cascade::{give_up, give_up_below, tables_below, take_cascades};
use super::{DatabaseDriver, MirrorState};
use crate::source::change::{Chunk, Event, Part};
use crate::source::{SourceName, transient};
use crate::sync::explain;
use crate::sync::run::{run_concurrently, target_to_spill};
use crate::sync::screen::Screener;

/// The parts of a chunk, by the name of their target.
#[derive(Default)]
struct Shares(BTreeMap<String, Vec<Part>>);

impl DatabaseDriver<'_> {
    pub(super) async fn route(&mut self, chunk: Chunk) -> Result<()> {
        self.run.note_read(&chunk);
        let (barrier, count) = (chunk.barrier, chunk.ends.len());
        let (whole, open) = chunk.split(count);
        if let Some(end) = whole.ends.last().copied() {
            self.deliver(whole).await?;
            self.reached = self.reached.max(Some(end));
        }
        self.passed
            .send_if_modified(|passed| std::mem::replace(passed, barrier.max(*passed)) < barrier);
        if !open.parts.is_empty() {
            // Commits start here, between transactions. If every chunk ended within a transaction,
            // they could start nowhere else.
            if self.run.control.streaming && self.run.is_commit_due() {
                self.start_round().await?;
            }
            self.deliver(open).await?;
        }
        while let Some(target) = target_to_spill(self.targets()) {
            if let (Err(error), name) = (target.spill().await, target.plan.name.clone()) {
                self.halt(&name, error.into()).await?;
            }
        }
        Ok(())
    }

    async fn deliver(&mut self, mut chunk: Chunk) -> Result<()> {
        let mut shares = Shares::default();
        for part in std::mem::take(&mut chunk.parts) {
            let screened = match self.members.get_mut(self.plan.target_of(part.table())) {
                Some(MirrorState::Following(follower)) => screened(part, &mut follower.screener),
                Some(MirrorState::Lent(lent)) => screened(part, &mut lent.screener),
                _ => Vec::from_iter(matches!(part, Part::Cascade(_)).then_some(part)),
            };
            self.share(&mut shares, screened);
        }
        self.resolve_cascades(&chunk, &mut shares).await?;
        let (mut halts, mut applied) = (Vec::new(), Vec::new());
        let (chunk, nothing) = (&chunk, chunk.with_parts(Vec::new()));
        for (name, member) in &mut self.members {
            let halted = |applied: Result<(), _>| applied.err().map(|halt| (name.clone(), halt));
            match (member, shares.0.remove(name).unwrap_or_default()) {
                (MirrorState::Following(follower), parts) if parts.is_empty() => {
                    halts.extend(halted(follower.mirror.apply(&nothing).await))
                }
                (MirrorState::Following(follower), parts) => applied.push(async move {
                    halted(follower.mirror.apply(&chunk.with_parts(parts)).await)
                }),
                (MirrorState::Lent(lent), parts) => lent.spool.push(chunk.with_parts(parts))?,
                (MirrorState::Inactive { .. }, _) => {}
            }
        }
        halts.extend(run_concurrently(applied).await.into_iter().flatten());
        self.halt_all(halts).await
    }

    /// Adds each part to its target's share. A cascade to a table that the statement does not
    /// select goes under the empty name, which no target has.
    fn share(&self, shares: &mut Shares, parts: Vec<Part>) {
        for part in parts {
            shares.0.entry(self.share_of(part.table())).or_default().push(part);
        }
    }

    fn share_of(&self, table: &SourceName) -> String {
        match self.plan.selector.matches(&table.database, &table.table) {
            true => self.plan.target_of(table).to_owned(),
            false => String::new(),
        }
    }

    /// Turns cascades into rows, parent tables first. If foreign keys form a cycle, the table that
    /// is reached a second time is repaired.
    async fn resolve_cascades(&mut self, chunk: &Chunk, shares: &mut Shares) -> Result<()> {
        let mut done = BTreeSet::new();
        while let Some(table) = shares.next_cascading(&done) {
            let name = self.share_of(&table);
            let parts = shares.0.entry(name.clone()).or_default();
            let further = match self.members.get_mut(&name) {
                Some(MirrorState::Following(follower)) => {
                    follower.mirror.resolve(chunk, &table, parts).await.map_err(|error| {
                        transient(format!("cannot apply a cascade to {table}: {}", explain(&error)))
                    })?
                }
                // The target's repair applies these cascades later. The tables below cannot wait
                // for that, and are repaired too.
                Some(MirrorState::Lent(_)) => {
                    let cascades = take_cascades(parts, &table);
                    let further = cascades.iter().flat_map(give_up_below).collect();
                    parts.extend(cascades.into_iter().map(Part::Cascade));
                    further
                }
                _ => take_cascades(parts, &table).iter().flat_map(give_up_below).collect(),
            };
            done.insert(table);
            let further = further.into_iter().flat_map(|part| match &part {
                Part::Cascade(cascade) if done.contains(part.table()) => {
                    give_up(cascade, "the keys form a circle")
                }
                _ => vec![part],
            });
            self.share(shares, further.collect());
        }
        Ok(())
    }
}

impl Shares {
    fn next_cascading(&self, done: &BTreeSet<SourceName>) -> Option<SourceName> {
        let due = || {
            self.0.values().flatten().filter_map(|part| match part {
                Part::Cascade(cascade) if !done.contains(part.table()) => {
                    Some((part.table(), cascade))
                }
                _ => None,
            })
        };
        let below: BTreeSet<_> = due().flat_map(|(_, cascade)| tables_below(cascade)).collect();
        due().map(|(table, _)| table).min_by_key(|table| below.contains(table)).cloned()
    }
}

/// Screens one part. Rows that cannot be screened are left out and call for a repair, which fails
/// with the same error if the cause remains.
fn screened(part: Part, screener: &mut Screener) -> Vec<Part> {
    let screen = screener.screen();
    match part {
        Part::Rows(rows) => {
            let (table, transaction) = (rows.schema.name.clone(), rows.since);
            let without_rows = (!screen.is_empty()).then(|| rows.pick(&[]));
            screener.apply(rows).map(|rows| vec![Part::Rows(rows)]).unwrap_or_else(|error| {
                let schema = without_rows.and_then(|rows| screener.apply(rows.ok()?).ok());
                let unlogged =
                    Part::Event { table, transaction, event: Event::Unlogged(explain(&error)) };
                [unlogged].into_iter().chain(schema.map(Part::Rows)).collect()
            })
        }
        // The parent's key is the value of an excluded column, which a spool must not hold.
        Part::Cascade(cascade)
            if cascade.keys[cascade.key].columns.iter().any(|name| screen.excludes(name)) =>
        {
            give_up(&cascade, "the target lacks its columns")
        }
        part => vec![part],
    }
}
