//! Lists the source's tables, and opens a target for each: a new one, or one that goes on.
//!
//! Every target is examined before any is touched, so that a wrong server changes nothing.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use datafusion::common::{DataFusionError, Result, exec_err, plan_err};
use itertools::Itertools;

use super::inactive::LogRetention;
use super::mirror::{Halt, Mirror};
use super::repair::FEWEST_RANGE_ROWS;
use super::schedule::Schedule;
use super::{DatabaseDriver, LogFollower, MirrorState};
use crate::source::database::{
    FollowedFrom, Following, ListedTable, Located, SERVER, SyncObstacle,
};
use crate::source::{DatabaseSource, Mark, SourceIdentity, SourceName, SourceSchema, is_transient};
use crate::sync::checkpoint::{Checkpoint, Followed, TableState};
use crate::sync::explain;
use crate::sync::opening::Opening;
use crate::sync::run::run_concurrently;
use crate::sync::screen::Screener;
use crate::sync::shape::new_schema;
use crate::sync::targets::{Target, TargetRole};
use crate::table::{is_outage, rekey, stages};

/// The source tables of one target.
#[derive(Default)]
pub struct SourceTables {
    tables: Vec<Arc<SourceSchema>>,
    obstacles: Vec<(SourceName, SyncObstacle)>,
    rows: u64,
    pub remark: Option<String>,
}

impl SourceTables {
    fn add(&mut self, ListedTable { name, schema, rows, remark }: ListedTable) {
        match schema {
            Ok(schema) => self.tables.push(schema),
            Err(obstacle) => self.obstacles.push((name, obstacle)),
        }
        (self.rows, self.remark) = (self.rows + rows, self.remark.take().or(remark));
    }

    fn names(&self) -> impl Iterator<Item = &SourceName> {
        self.tables
            .iter()
            .map(|table| &table.name)
            .chain(self.obstacles.iter().map(|(name, _)| name))
    }

    fn is_same(&self, other: &Self) -> bool {
        let definitions = |listing: &Self| {
            listing.tables.iter().map(|table| table.definition.clone()).collect_vec()
        };
        self.obstacles == other.obstacles && definitions(self) == definitions(other)
    }

    /// The listed tables that the checkpoint does not follow.
    fn unfollowed<'a>(
        &'a self,
        checkpoint: &'a Checkpoint,
    ) -> impl Iterator<Item = &'a Arc<SourceSchema>> {
        self.tables.iter().filter(|schema| !checkpoint.follows(&schema.name))
    }

    /// Why a table that the checkpoint does not follow cannot be synced, if there is such a table.
    fn new_obstacle(&self, checkpoint: &Checkpoint) -> Option<String> {
        let (_, obstacle) = self.obstacles.iter().find(|(name, _)| !checkpoint.follows(name))?;
        Some(obstacle.reason().to_owned())
    }
}

/// Why a target is not opened.
enum Refusal {
    Skipped(String),
    /// The target's position means nothing on this server.
    Lost(DataFusionError),
    Faulty(DataFusionError, LogRetention),
    /// The statement itself is at fault, so no target is opened.
    Fatal(DataFusionError),
}

/// A target that can be opened, and its checkpoint as of this server.
struct ExaminedTarget {
    opening: Opening,
    checkpoint: Checkpoint,
    has_position: bool,
}

/// Asks the source for places in its log, and caches the answers during one discovery.
struct MarkResolver<'a> {
    source: &'a mut dyn DatabaseSource,
    located: HashMap<(Mark, String), Result<Located, String>>,
    start: Option<Mark>,
}

impl MarkResolver<'_> {
    /// The inner error says why the mark is lost.
    async fn locate(&mut self, mark: &Mark, server: &str) -> Result<Result<Located, String>> {
        let key = (mark.clone(), server.to_owned());
        if !self.located.contains_key(&key) {
            let located = match self.source.locate(mark, server).await {
                Err(error) if is_transient(&error) => return Err(error),
                located => located.map_err(|error| explain(&error)),
            };
            self.located.insert(key.clone(), located);
        }
        Ok(self.located[&key].clone())
    }

    async fn start(&mut self) -> Result<Mark> {
        let start = match self.start.take() {
            Some(start) => start,
            None => self.source.start().await?,
        };
        Ok(self.start.insert(start).clone())
    }
}

impl DatabaseDriver<'_> {
    /// Gives what the source is to follow, or `None` if nothing needs its log.
    pub(super) async fn discover(
        &mut self,
        source: &mut dyn DatabaseSource,
    ) -> Result<Option<Following>> {
        let is_first = self.reached.is_none() && self.members.is_empty();
        let listings = self.list(source, is_first).await?;
        let earlier = std::mem::replace(&mut self.listings, listings);
        let mut places = MarkResolver { source, located: HashMap::new(), start: None };
        let is_due = |(name, listing): &(&String, &SourceTables)| match self.members.get(*name) {
            None => true,
            Some(MirrorState::Inactive { retry_at, .. }) => retry_at.is_some_and(|time| {
                time <= Instant::now()
                    || earlier.get(*name).is_none_or(|earlier| !earlier.is_same(listing))
            }),
            Some(_) => false,
        };
        let (due, identity) =
            (self.listings.iter().filter(is_due).collect_vec(), places.source.identity());
        let read = due.iter().map(|(name, listing)| self.read_target(name, listing, &identity));
        let mut verdicts = Vec::new();
        for ((name, listing), opening) in due.iter().zip(run_concurrently(read).await) {
            let verdict = match opening {
                Ok(opening) => self.examine(opening, listing, &mut places).await?,
                Err(Refusal::Fatal(error)) => return Err(error),
                Err(Refusal::Faulty(error, _)) if is_outage(&error) => return Err(error),
                Err(refusal) => Err(refusal),
            };
            verdicts.push(((*name).clone(), verdict));
        }
        let has_position = |(_, verdict): &(_, Result<ExaminedTarget, _>)| {
            verdict.as_ref().is_ok_and(|examined| examined.has_position)
        };
        let is_wrong_server =
            is_first && self.plan.hints.reset.is_none() && !verdicts.iter().any(has_position);
        let lost = verdicts.iter().find_map(|(name, verdict)| {
            if let Err(Refusal::Lost(error)) = verdict { Some((name, error)) } else { None }
        });
        if let Some((name, error)) = lost.filter(|_| is_wrong_server) {
            return exec_err!("{} cannot go on: {}", self.plan.name_of(name), explain(error));
        }
        let needs_log = verdicts.iter().any(|(_, verdict)| verdict.is_ok()) || !is_first;
        self.open_all(verdicts, &mut places).await?;
        self.admit_new_tables(&mut places).await?;
        self.is_stale = false;
        match needs_log || self.outlasts_stops() {
            true => self.following(&mut places).await.map(Some),
            false => Ok(None),
        }
    }

    /// Lists the source's tables by target. A known target whose tables are gone gets an empty
    /// list.
    async fn list(
        &self,
        source: &mut dyn DatabaseSource,
        is_first: bool,
    ) -> Result<BTreeMap<String, SourceTables>> {
        let synced = if is_first { self.plan.synced_tables().await? } else { Vec::new() };
        let known = synced.iter().map(|table| &table.name().table).chain(self.members.keys());
        let mut listings: BTreeMap<_, _> =
            known.map(|name| (name.clone(), SourceTables::default())).collect();
        for table in source.tables().await? {
            listings.entry(self.plan.target_of(&table.name).to_owned()).or_default().add(table);
        }
        if is_first {
            if listings.is_empty() {
                self.check_source_exists().await?;
            }
            self.plan.hints.check_reset_matches(listings.keys())?;
            self.plan.check_clauses_match(listings.keys())?;
        }
        Ok(listings)
    }

    async fn check_source_exists(&self) -> Result<()> {
        let (kind, selector) = (self.plan.source.kind(), &self.plan.selector);
        if !self.plan.is_whole_database {
            return plan_err!(
                "the {kind} catalog has no table {selector}, or its user may not read it"
            );
        }
        let databases = self.plan.source.list_databases().await?;
        if !databases.iter().any(|name| selector.database.matches(name)) {
            return plan_err!(
                "the {kind} catalog has no database {}, or its user may not read it",
                selector.database
            );
        }
        log::warn!("{} has no table to sync yet", selector.database);
        Ok(())
    }

    /// Reads the target from the store, and checks that it fits the listed tables.
    async fn read_target(
        &self,
        name: &str,
        listing: &SourceTables,
        identity: &SourceIdentity,
    ) -> Result<Opening, Refusal> {
        let plan = self.plan.for_target(name).map_err(Refusal::Fatal)?;
        let table = plan.find_target(name).await;
        let table = table.map_err(|error| Refusal::Faulty(error, LogRetention::Everything))?;
        let exists = table.is_some();
        let mut screener = Screener::new(&plan);
        let sources: Result<Vec<_>> =
            listing.tables.iter().map(|table| screener.schema(table)).collect();
        let is_unsuited =
            |(_, obstacle): &(_, SyncObstacle)| matches!(obstacle, SyncObstacle::Unsuited(_));
        if !exists && let Some((_, obstacle)) = listing.obstacles.first() {
            let reason = obstacle.reason().to_owned();
            let is_skipped = plan.is_whole_database
                && listing.tables.is_empty()
                && listing.obstacles.iter().all(is_unsuited);
            return Err(match is_skipped {
                true => Refusal::Skipped(reason),
                false => Refusal::Faulty(DataFusionError::Plan(reason), LogRetention::Nothing),
            });
        }
        if !exists && listing.tables.is_empty() {
            return Err(Refusal::Skipped("its source has gone".into()));
        }
        // An existing target meets a screening error again in the log, and then stores its stop.
        let sources = match sources {
            Err(error) if !exists => return Err(Refusal::Faulty(error, LogRetention::Nothing)),
            sources => sources.unwrap_or_default(),
        };
        let hold = if exists { LogRetention::Everything } else { LogRetention::Nothing };
        // A whole database's options may need a key. A new table without one is then skipped, and
        // does not fail the statement.
        let awaits_key = || {
            !exists
                && plan.is_whole_database
                && sources.iter().all(|table| table.key().is_empty())
                && new_schema(&plan, &sources, BTreeMap::new()).is_ok()
        };
        let opening = Opening::new(Arc::clone(&plan), table, &sources, identity, self.run).await;
        let opening = opening.map_err(|error| match awaits_key() {
            true => Refusal::Skipped(explain(&error)),
            false => Refusal::Faulty(error, hold),
        })?;
        opening.check_source(identity).map_err(Refusal::Lost)?;
        let new = sources
            .iter()
            .filter(|source| opening.checkpoint.table(&source.name).is_none())
            // The key of a shard with inferred columns may widen, which its first copy handles.
            .filter(|source| !source.is_inferred || opening.checkpoint.tables.is_empty())
            .cloned()
            .collect_vec();
        if let Some(error) = opening.check_fit(&new).err().filter(|_| !opening.resets) {
            return Err(Refusal::Faulty(error, LogRetention::of(&opening.checkpoint)));
        }
        Ok(opening)
    }

    /// Asks the source for the target's place. The outer error concerns all targets.
    async fn examine(
        &self,
        opening: Opening,
        listing: &SourceTables,
        places: &mut MarkResolver<'_>,
    ) -> Result<Result<ExaminedTarget, Refusal>> {
        let (checkpoint, has_position) = match opening.resets {
            true => (self.for_reset(&opening, listing, places).await?, false),
            false => match relocate(opening.checkpoint.clone(), listing, places).await? {
                Ok(checkpoint) => (checkpoint, !opening.checkpoint.tables.is_empty()),
                Err(reason) => return Ok(Err(Refusal::Lost(DataFusionError::Execution(reason)))),
            },
        };
        Ok(Ok(ExaminedTarget { opening, checkpoint, has_position }))
    }

    /// The checkpoint that a reset starts from. An interrupted reset resumes. Otherwise every
    /// stored table counts as dropped, so that the listed ones are read again and the others keep
    /// their rows.
    async fn for_reset(
        &self,
        opening: &Opening,
        listing: &SourceTables,
        places: &mut MarkResolver<'_>,
    ) -> Result<Checkpoint> {
        let name = self.plan.name_of(&opening.plan.name);
        let stored = opening.stored_checkpoint();
        let stored =
            stored.filter(|stored| opening.checkpoint.check_same_source(stored, &name).is_ok());
        let Some(mut stored) = stored else { return Ok(opening.checkpoint.clone()) };
        if stored.followed().all(|table| table.state == TableState::Resetting)
            && let Ok(resumed) = relocate(stored.clone(), listing, places).await?
        {
            return Ok(resumed);
        }
        stored.tables.iter_mut().for_each(|table| table.state = TableState::Dropped);
        stored.identity = places.source.identity();
        Ok(stored)
    }

    /// Opens the targets. Calls to the store run concurrently, and calls to the source one at a
    /// time.
    async fn open_all(
        &mut self,
        verdicts: Vec<(String, Result<ExaminedTarget, Refusal>)>,
        places: &mut MarkResolver<'_>,
    ) -> Result<()> {
        let run = &*self.run;
        let install = |(name, verdict): (String, Result<ExaminedTarget, Refusal>)| async move {
            let installed = async {
                let ExaminedTarget { opening, checkpoint, .. } = verdict?;
                let (resets, hold) = (opening.resets, LogRetention::of(&checkpoint));
                let mut target =
                    opening.install(run).await.map_err(|it| Refusal::Faulty(it, hold))?;
                target.reached = checkpoint;
                Ok((target, resets))
            };
            (name, installed.await)
        };
        let mut admitted = Vec::new();
        for (name, installed) in run_concurrently(verdicts.into_iter().map(install)).await {
            match installed {
                Ok((mut target, resets)) => {
                    let is_fresh = target.reached.followed().next().is_none();
                    if self.listings[&name].obstacles.is_empty() {
                        admit(&mut target, &self.listings[&name], resets, places).await?;
                    }
                    admitted.push((target, is_fresh));
                }
                Err(refusal) => self.record_refusal(&name, refusal)?,
            }
        }
        let prepared =
            run_concurrently(admitted.iter_mut().map(|(target, _)| self.ready(target))).await;
        for ((target, is_fresh), resumes) in admitted.into_iter().zip(prepared) {
            self.register(target, is_fresh, resumes).await?;
        }
        Ok(())
    }

    fn record_refusal(&mut self, name: &str, refusal: Refusal) -> Result<()> {
        match refusal {
            Refusal::Skipped(reason) => {
                self.members.remove(name);
                self.run.report.set_state(name, "skipped", Some(reason), false);
            }
            Refusal::Lost(error) => self.refuse(name, explain(&error), LogRetention::Nothing),
            Refusal::Faulty(error, _) if is_outage(&error) => return Err(error),
            Refusal::Faulty(error, hold) => self.refuse(name, explain(&error), hold),
            Refusal::Fatal(error) => return Err(error),
        }
        Ok(())
    }

    async fn register(
        &mut self,
        target: Target,
        is_fresh: bool,
        resumes: Result<bool>,
    ) -> Result<()> {
        let name = target.plan.name.clone();
        let listing = &self.listings[&name];
        let (is_large, obstacle) =
            (listing.rows > FEWEST_RANGE_ROWS, listing.obstacles.first().cloned());
        let schedule = Schedule::starting(is_large, is_fresh, *resumes.as_ref().unwrap_or(&false));
        let follower = LogFollower {
            screener: Screener::new(&target.plan),
            mirror: Mirror::new(target),
            schedule,
        };
        self.members.insert(name.clone(), MirrorState::Following(Box::new(follower)));
        match (resumes, obstacle) {
            (Err(error), _) => self.halt(&name, error.into()).await,
            (_, Some((_, obstacle))) => self.stop(&name, obstacle.reason().to_owned(), true).await,
            _ => Ok(()),
        }
    }

    /// Commits the table states that the target starts from, where they must survive a crash. Tells
    /// whether the target has a stage to resume.
    async fn ready(&self, target: &mut Target) -> Result<bool> {
        let digest = target.plan.digest();
        if target.reached.clauses.replace(digest.clone()).is_some_and(|stored| stored != digest) {
            target.reached.tables.iter_mut().for_each(|table| {
                table.doubt("the statement's WHERE, ADD COLUMN or 'sync.deletes' has changed")
            });
        }
        let is_read =
            |table: &Followed| !matches!(table.state, TableState::Current | TableState::Differing);
        let is_due = target.reached.followed().any(is_read);
        if !target.has_position()
            && target.reached.tables.iter().all(|table| table.state == TableState::Copying)
        {
            // A first copy's initial checkpoint need not be stored, so a small table gets one
            // snapshot.
            target.committed = target.reached.clone();
            return Ok(false);
        }
        if is_due && rekey::before_rekeying(&target.table).await?.is_some() {
            target.role = TargetRole::Skipping;
        }
        if is_due || target.reached.identity != target.committed.identity {
            target.commit_earlier().await?;
        }
        match is_due {
            true => stages::has_stages(&target.table).await,
            false => stages::drop_stages(&target.table).await.map(|()| false),
        }
    }

    /// Adds new shards to the open targets, and dropped tables that exist again.
    async fn admit_new_tables(&mut self, places: &mut MarkResolver<'_>) -> Result<()> {
        let mut halts = Vec::new();
        for (name, member) in &mut self.members {
            let Some(listing) = self.listings.get(name) else { continue };
            match member {
                MirrorState::Lent(lent) => {
                    let reached = lent.spool.reached();
                    lent.has_news |= listing.unfollowed(&reached).next().is_some()
                        || listing.new_obstacle(&reached).is_some();
                }
                MirrorState::Following(follower) => {
                    let target = &mut follower.mirror.target;
                    if let Some(reason) = listing.new_obstacle(&target.reached) {
                        halts.push((name.clone(), Halt::Stopped(reason)));
                    } else if listing.unfollowed(&target.reached).next().is_some() {
                        if let Err(error) = target.settle().await {
                            halts.push((name.clone(), error.into()));
                            continue;
                        }
                        admit(target, listing, false, places).await?;
                        halts.extend(
                            target.commit().await.err().map(|error| (name.clone(), error.into())),
                        );
                        follower.schedule.barrier = None;
                    }
                }
                MirrorState::Inactive { .. } => {}
            }
        }
        self.halt_all(halts).await
    }

    async fn following(&self, places: &mut MarkResolver<'_>) -> Result<Following> {
        let checkpoints = self.members.values().filter_map(|member| match member {
            MirrorState::Following(follower) => Some(follower.mirror.target.reached.clone()),
            MirrorState::Lent(lent) => Some(lent.spool.reached()),
            MirrorState::Inactive { .. } => None,
        });
        let mut followed = checkpoints.flat_map(|checkpoint| checkpoint.tables).collect_vec();
        followed.retain(|table| table.state.is_followed());
        let first = followed.iter().min_by_key(|it| (it.mark.offset, it.mark.token.is_none()));
        let from = match first {
            Some(table) => table.mark.clone(),
            None => places.start().await?,
        };
        let tables = followed.into_iter().map(|table| {
            (table.name, FollowedFrom { offset: table.mark.offset, definition: table.definition })
        });
        let tables: BTreeMap<_, _> = tables.collect();
        let listed = self.listings.values().flat_map(SourceTables::names);
        let ignored = listed.filter(|name| !tables.contains_key(name)).cloned().collect();
        Ok(Following { from, tables, ignored })
    }
}

/// Finds each table's place in this server's log. The inner error says why one is lost.
async fn relocate(
    mut checkpoint: Checkpoint,
    listing: &SourceTables,
    places: &mut MarkResolver<'_>,
) -> Result<Result<Checkpoint, String>> {
    let identity = places.source.identity();
    let server = checkpoint.identity.get(SERVER).cloned().unwrap_or_default();
    let has_moved = identity.get(SERVER) != Some(&server);
    let mut tables = Vec::new();
    for mut table in std::mem::take(&mut checkpoint.tables) {
        let is_listed = listing.names().any(|name| *name == table.name);
        let mut stop = None;
        if let TableState::Stopped { reason, resumes } = &table.state {
            stop = Some(reason.clone());
            if *resumes {
                table.state = TableState::Current;
            } else if !is_listed {
                table.note_drop();
            }
        }
        // A table that is not followed needs no place. But if the server has changed, its mark is
        // still looked up, so that the table is not read from an unrelated server.
        if table.state.is_followed() || has_moved && is_listed {
            match places.locate(&table.mark, &server).await? {
                Ok(Located { mark, gap }) => {
                    table.mark = mark;
                    gap.into_iter().for_each(|cause| table.doubt(cause));
                }
                // The source kept no log for a stopped table, so the table is read again instead.
                Err(_) if !has_moved && let Some(reason) = stop => {
                    table.state = TableState::Stopped { reason, resumes: false }
                }
                Err(_) if table.state == TableState::Copying => continue,
                Err(reason) => return Ok(Err(reason)),
            }
        }
        tables.push(table);
    }
    (checkpoint.identity, checkpoint.tables) = (identity, tables);
    Ok(Ok(checkpoint))
}

/// Adds each listed table that is not followed to the checkpoint, at the place where the log can be
/// followed from now, and marks it to be read whole.
async fn admit(
    target: &mut Target,
    listing: &SourceTables,
    resets: bool,
    places: &mut MarkResolver<'_>,
) -> Result<()> {
    for schema in listing.unfollowed(&target.reached).cloned().collect_vec() {
        let known = target.reached.tables.iter().position(|table| table.name == schema.name);
        let known = known.map(|index| target.reached.tables.remove(index));
        let state = match &known {
            _ if resets => TableState::Resetting,
            None => TableState::Copying,
            Some(Followed { state, .. }) => TableState::Repairing {
                cause: format!("it was {}, and has missed changes", state.name()),
            },
        };
        let unscreened =
            known.filter(|_| !resets).map(|known| known.unscreened).unwrap_or_default();
        let followed = Followed::new(&schema, places.start().await?, state);
        target.reached.tables.push(Followed { unscreened, ..followed });
    }
    Ok(())
}
