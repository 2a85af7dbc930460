//! Syncs from Kafka or files, where a table is known only from its rows.
//!
//! Say a topic has carried `orders` before, and now has an update of `orders` and the first row of
//! `items`.
//!
//! 1. [`opening`] finds the target of `orders`. Reading resumes from the earliest position of any
//!    target.
//! 2. A chunk brings both messages. [`opening`] creates the target of `items`, which at once
//!    commits a position before its first row. Otherwise `orders` could commit past that row, and a
//!    crash would lose it.
//! 3. Each target's [`intake`] skips the messages that the target has already. It checks the others
//!    against the target's [`history`], such as for a row that a TRUNCATE has removed, and screens
//!    and applies them.
//! 4. At each interval of a stream, and at the end of a run, the targets commit side by side.
//!
//! In a whole database, a target that cannot take a message stops alone ([`isolation`]), and the
//! others go on.

mod history;
mod intake;
mod isolation;
mod opening;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::{Result, exec_err, plan_err};
use itertools::Itertools;
use parking_lot::Mutex;

pub use self::history::MessageHistory;
use self::intake::Intake;
use self::isolation::StoppedTargets;
use super::feed::Feed;
use super::plan::SyncPlan;
use super::run::{SyncRun, idle_pause, run_concurrently, target_to_spill, with_last_commits};
use super::status::now_millis;
use super::targets::{Target, settle_all, try_settle_all};
use crate::source::arrivals::topic_of;
use crate::source::change::{Chunk, Part};
use crate::source::{MessageOrder, MessageSource, Position, SourceIdentity, SourceName};
use crate::table::is_outage;

/// At most this often, a target with no messages of its own records how far the others' were read.
const IDLE_COMMITS: Duration = Duration::from_secs(60);
/// The longest that the driver sleeps, so that its status stays fresh.
const TICK: Duration = Duration::from_millis(250);
const SHOWN_STREAMS: usize = 4;

/// What the message driver keeps from one connection to the next.
#[derive(Default)]
pub struct MessageMemory {
    /// The source tables that have no key, and so no target.
    keyless: BTreeSet<SourceName>,
    /// How far the messages were read, once that has begun.
    reached: Option<Position>,
    stops: StoppedTargets,
    /// The topics whose first messages a new target cannot have.
    expired: BTreeSet<String>,
}

/// Hands one connection's messages to the targets, and commits them.
struct MessageDriver<'a> {
    run: &'a mut SyncRun,
    memory: &'a mut MessageMemory,
    plan: Arc<SyncPlan>,
    identity: SourceIdentity,
    intakes: BTreeMap<String, Intake>,
    /// The number of targets, with those that are stopped.
    known: usize,
    order: Arc<Mutex<MessageOrder>>,
    /// Whether a stream is to connect anew, since it must read from another place.
    starts_again: bool,
}

pub async fn sync(
    run: &mut SyncRun,
    memory: &mut MessageMemory,
    source: Box<dyn MessageSource>,
) -> Result<ControlFlow<()>> {
    let (plan, identity) = (Arc::clone(&run.plan), source.identity());
    let (intakes, known, order) = Default::default();
    let mut driver =
        MessageDriver { run, memory, plan, identity, intakes, known, order, starts_again: false };
    let outcome = driver.sync(source).await;
    driver.count();
    driver.show_positions();
    if !outcome.as_ref().is_err_and(is_outage) {
        run_concurrently(driver.targets_mut().map(Target::retire)).await;
    }
    driver.note_gaps();
    let targets = driver.intakes.values().map(|intake| &intake.target);
    driver.run.count(targets.filter(|_| outcome.is_ok()), 0);
    let starts_again = driver.starts_again && driver.run.control.streaming;
    outcome.map(|()| if starts_again { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
}

impl MessageDriver<'_> {
    fn targets(&self) -> impl Iterator<Item = &Target> + Clone {
        self.intakes.values().map(|intake| &intake.target)
    }

    fn targets_mut(&mut self) -> impl Iterator<Item = &mut Target> {
        self.intakes.values_mut().map(|intake| &mut intake.target)
    }

    async fn sync(&mut self, mut source: Box<dyn MessageSource>) -> Result<()> {
        let started = now_millis();
        let resume = self.open_known_targets(source.as_mut()).await?;
        self.count();
        self.run.monitor.begin(&self.run.report).await;
        self.memory.reached.clone_from(&resume.from);
        let mut feed = Feed::start(
            source,
            &self.run.control.stop,
            |sink| sink,
            |source, sink| source.follow(resume, sink),
        );
        let applied = self.drain(&mut feed).await;
        let outcome = feed.end().await.and_then(|(_, ended)| applied.and(ended));
        if matches!(outcome, Ok(Some(()))) {
            self.run.read_until = self.run.read_until.max(Some(started));
        }
        if self.settle(outcome).await?.is_some()
            && self.intakes.is_empty()
            && self.memory.stops.is_empty()
        {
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

    async fn drain(&mut self, feed: &mut Feed<Box<dyn MessageSource>>) -> Result<()> {
        loop {
            let next_commit = self.run.next_commit().filter(|_| self.run.control.streaming);
            let wake = next_commit.into_iter().fold(Instant::now() + TICK, Instant::min);
            match tokio::time::timeout_at(wake.into(), feed.next()).await {
                Ok(Some(chunk)) => self.apply(&chunk).await?,
                Ok(None) => return Ok(()),
                Err(_) => {}
            }
            let (failed, has_committed) = try_settle_all(self.targets_mut().collect()).await;
            if has_committed {
                self.run.note_success();
            }
            for (name, error) in failed {
                self.stop(&name, error, None).await?;
            }
            self.starts_again |= self.memory.stops.is_due();
            if self.starts_again && self.run.control.streaming {
                return Ok(());
            }
            if self.run.control.streaming && self.run.is_commit_due() {
                self.start_commits(false);
            }
            self.count();
            if self.run.monitor.is_due() {
                self.show_positions();
                self.note_gaps();
                self.run.monitor.refresh(&self.run.report);
            }
        }
    }

    fn count(&mut self) {
        self.run.count(self.intakes.values().map(|intake| &intake.target), 0);
    }

    fn show_positions(&mut self) {
        for (name, Intake { target, .. }) in &self.intakes {
            let checkpoint =
                if target.has_uncommitted() { &target.committed } else { &target.reached };
            let (streams, connector) = (&checkpoint.position.0, self.plan.source.connector());
            let last = streams.iter().skip(streams.len().saturating_sub(SHOWN_STREAMS));
            let shown = last.map(|(name, end)| format!("{name}:{}", connector.position(*end)));
            let more = (streams.len() > SHOWN_STREAMS).then(|| "…".to_owned());
            self.run.report.line(name).position = Some(more.into_iter().chain(shown).join(" "));
        }
    }

    /// Reports as `partial` each target whose topic had lost messages before it was read.
    fn note_gaps(&mut self) {
        for (name, intake) in &self.intakes {
            let history = &intake.target.reached.history;
            let mut topics = history.topics().map(|(topic, _)| topic);
            let Some(topic) = topics.find(|it| history.expired.contains(*it)) else { continue };
            let reason = format!(
                "the first messages of the topic {topic} had expired before it was read, so it may lack \
                 rows: have the producer send a snapshot of the table, and then run once with {}",
                super::hints::completion_of(name)
            );
            if self.run.report.line(name).state != "partial" {
                log::warn!("{} is partial: {reason}", self.plan.name_of(name));
            }
            self.run.report.set_state(name, "partial", Some(reason.clone()), false);
            self.run.report.line(name).activity = Some(("current", Some(reason)));
        }
    }

    /// Gives each target its share of the messages, even if another target fails.
    async fn apply(&mut self, chunk: &Chunk) -> Result<()> {
        self.memory.expired.extend(chunk.expired.iter().map(|stream| topic_of(stream).to_owned()));
        let (limit, mut outcome) = self.open_new_targets(chunk).await;
        let shares = &chunk
            .parts
            .iter()
            .into_group_map_by(|part| self.plan.target_of(part.table()).to_owned());
        let apply = |(name, intake)| async move {
            let (name, intake): (&String, &mut Intake) = (name, intake);
            let parts: &[&Part] = shares.get(name).map_or(&[], Vec::as_slice);
            let taken = async {
                if let Some(streams) = &chunk.streams {
                    rename(&mut intake.target, streams)?;
                }
                Ok(intake.take(chunk, parts, limit).await?)
            };
            taken.await.map_err(|error| (name.clone(), error))
        };
        let applied = run_concurrently(self.intakes.iter_mut().map(apply)).await;
        let file = Some(&*chunk.stream).filter(|_| !chunk.ends.is_empty());
        for (name, error) in applied.into_iter().filter_map(Result::err) {
            outcome = outcome.and(self.stop(&name, error, file).await);
        }
        outcome?;
        let reached = self.memory.reached.get_or_insert_default();
        for last in chunk.lasts(&(0..chunk.ends.len())) {
            reached.advance(chunk.stream_of(last), chunk.ends[last]);
        }
        if let Some(streams) = &chunk.streams {
            reached.rename(streams);
        }
        self.run.note_read(chunk);
        if chunk.caught_up.is_some() || !chunk.parts.is_empty() {
            self.run.control.started.cancel();
        }
        if chunk.caught_up.is_some() && !self.targets().any(Target::has_uncommitted) {
            self.run.note_success();
        }
        while let Some(target) = target_to_spill(self.targets_mut()) {
            target.spill().await?;
        }
        Ok(())
    }

    /// Commits every whole message, and then gives back `outcome`.
    async fn settle<T>(&mut self, outcome: Result<T>) -> Result<T> {
        if let Err(error) = &outcome {
            self.run.monitor.show_fault(error);
            self.run.read_until = None;
            if is_outage(error) {
                return outcome;
            }
        }
        let earlier = self.settle_targets().await;
        self.start_commits(true);
        let committed = earlier.and(self.settle_targets().await);
        with_last_commits(outcome, committed).map(|(value, ())| value)
    }

    async fn settle_targets(&mut self) -> Result<()> {
        let (failed, mut outcome) = (settle_all(self.targets_mut().collect()).await, Ok(()));
        for (name, error) in failed {
            outcome = outcome.and(self.stop(&name, error, None).await);
        }
        outcome
    }

    /// Starts a round of commits. A target that is still committing waits for the next round.
    fn start_commits(&mut self, is_last: bool) {
        self.run.committed_at = Instant::now();
        self.record_selector();
        let pause = idle_pause(self.intakes.len()).max(IDLE_COMMITS);
        let targets = self.intakes.values_mut().map(|intake| &mut intake.target);
        for target in targets.filter(|target| !target.is_busy()) {
            let has_moved_on = target.committed.position != target.reached.position
                && (is_last || target.committed_at.elapsed() > pause);
            match target.has_news() || has_moved_on {
                true => target.start_commit(&self.run.commit_permits, self.run.read_until),
                false => target.start_upkeep(&self.run.commit_permits),
            }
        }
        let targets = || self.intakes.values().map(|intake| &intake.target);
        if targets().map(|it| &it.reached.position).all_equal() && !targets().any(Target::has_news)
        {
            self.run.monitor.cuts.expect(targets().map(Target::promise).collect());
        }
    }

    /// Empty while a table lacks its target, which makes the next attempt read from the start.
    fn selector_to_store(&self) -> String {
        match self.memory.stops.lacks_a_position() {
            true => String::new(),
            false => self.plan.selector.to_string(),
        }
    }

    /// Puts the statement's table patterns into the checkpoint of each target that reading has
    /// caught up with. Only then have the patterns been tried on all messages before its position.
    fn record_selector(&mut self) {
        let (selector, nothing) = (self.selector_to_store(), Position::default());
        let reached = self.memory.reached.as_ref().unwrap_or(&nothing);
        for Intake { target, .. } in self.intakes.values_mut() {
            let mut streams = target.reached.position.0.iter();
            if selector.is_empty() || streams.all(|(stream, offset)| *offset <= reached.get(stream))
            {
                target.reached.selector.clone_from(&selector);
                target.reached.history.targets = self.known;
            }
        }
    }
}

/// Gives a target's files their present names.
fn rename(target: &mut Target, names: &BTreeMap<String, String>) -> Result<()> {
    if let Some(file) = &mut target.reached.history.stopped_in {
        let Some(name) = names.get(file) else {
            return exec_err!(
                "{} had stopped in {file}, which has gone since: put it back, or go on without it with {}",
                target.table.name(),
                super::hints::reset_of(&target.plan.name)
            );
        };
        file.clone_from(name);
    }
    target.reached.position.rename(names);
    Ok(())
}
