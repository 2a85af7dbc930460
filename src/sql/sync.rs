//! Starts the sync of `CREATE TABLE … AS TABLE` and `CREATE DATABASE … AS DATABASE`.

use datafusion::common::{Result, plan_err};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::names::{AnyCatalog, DatabaseRef};
use super::parse::Hints;
use super::statement::{SyncDatabase, SyncTable};
use super::{Engine, Jobs, RowStream, nothing, stream_of};
use crate::sync::status::{Board, TargetState};
use crate::sync::{self, SyncControl, SyncProgress, SyncRequest, SyncScope, TableSync};

/// Watches and stops the syncs of the statements that it is given to, through
/// [`PaimonSession::stream_with`](crate::PaimonSession::stream_with). Clones share their state.
#[derive(Clone, Debug, Default)]
pub struct SyncHandle {
    stop: CancellationToken,
    progress: watch::Sender<SyncProgress>,
    running: watch::Sender<bool>,
    started: CancellationToken,
    board: Board,
    streams: bool,
    jobs: Option<Jobs>,
}

impl SyncHandle {
    /// A handle with no sync yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// A handle whose syncs stream, whatever the session's `execution.runtime-mode` is.
    pub fn streaming() -> Self {
        Self { streams: true, ..Self::default() }
    }

    pub(super) fn starting(jobs: Jobs) -> Self {
        Self { jobs: Some(jobs), ..Self::default() }
    }

    /// Asks the sync to commit the whole source transactions that it has, and to return.
    /// A handle stays stopped, so give the next sync a new one.
    pub fn stop(&self) {
        self.stop.cancel();
    }

    /// How far the running sync has come, or `None` if none is running.
    pub fn progress(&self) -> Option<SyncProgress> {
        (*self.running.borrow()).then(|| self.progress.borrow().clone())
    }

    /// Whether a sync has opened its targets, or is waiting to try that again.
    pub fn has_started(&self) -> bool {
        self.started.is_cancelled()
    }

    /// How each target of the latest sync stands, or stood when that ended.
    pub fn states(&self) -> Vec<TargetState> {
        self.board.states()
    }
}

/// Marks a handle's sync as running until it is dropped.
struct RunningGuard<'a>(&'a SyncHandle);

impl<'a> RunningGuard<'a> {
    fn start(handle: &'a SyncHandle) -> Self {
        handle.progress.send_replace(SyncProgress::default());
        handle.running.send_replace(true);
        Self(handle)
    }
}

impl Drop for RunningGuard<'_> {
    fn drop(&mut self) {
        self.0.running.send_replace(false);
    }
}

pub async fn table(
    engine: &Engine,
    statement: SyncTable,
    hints: Hints,
    handle: &SyncHandle,
) -> Result<RowStream> {
    let SyncTable { target, if_not_exists, definition, source, clauses } = statement;
    let (target_place, target_table) = engine.place_of(&target)?;
    let (source_place, source_table) = engine.place_of(&source)?;
    target_place.paimon()?;
    let target = target_place.table_name(target_table).await?;
    let request = SyncRequest {
        if_not_exists,
        target_database: target.database,
        source_database: source_place.database.value.clone(),
        scope: SyncScope::Table(Box::new(TableSync {
            target_table: target.table,
            source_table: source_table.value.clone(),
            primary_key: definition.primary_keys,
            partition_keys: definition.partition_keys,
            clauses,
        })),
        comment: definition.comment,
        options: definition.options,
        hints: hints.into_options()?,
    };
    run(engine, request, &target_place, source_place, handle).await
}

pub async fn database(
    engine: &Engine,
    statement: SyncDatabase,
    hints: Hints,
    handle: &SyncHandle,
) -> Result<RowStream> {
    let SyncDatabase { target, if_not_exists, comment, options, source, scope } = statement;
    let (target, source) = (engine.place(&target)?, engine.place(&source)?);
    target.paimon()?;
    let request = SyncRequest {
        if_not_exists,
        target_database: target.find_database().await?.0,
        source_database: source.database.value.clone(),
        scope,
        comment,
        options,
        hints: hints.into_options()?,
    };
    run(engine, request, &target, source, handle).await
}

async fn run(
    engine: &Engine,
    request: SyncRequest,
    target: &DatabaseRef,
    source: DatabaseRef,
    handle: &SyncHandle,
) -> Result<RowStream> {
    let AnyCatalog::Source(source) = source.catalog else {
        return plan_err!(
            "the catalog {} is not a source of changes: name one as catalog.database, or copy a table with AS SELECT",
            source.catalog_name
        );
    };
    let settings = *engine.settings.lock();
    let streaming = settings.streaming || handle.streams;
    let jobs = handle.jobs.as_ref().filter(|_| streaming);
    let control = SyncControl {
        streaming,
        interval: settings.interval,
        stop: jobs.map_or(&handle.stop, |jobs| &jobs.stop).child_token(),
        progress: jobs.map_or_else(|| handle.progress.clone(), |_| watch::Sender::default()),
        perseveres: jobs.is_some_and(|jobs| jobs.persevere),
        started: jobs.map_or_else(|| handle.started.clone(), |_| CancellationToken::new()),
        boards: [engine.board.clone(), handle.board.clone()],
        catalog_name: target.catalog_name.clone(),
    };
    let (started, progress) = (control.started.clone(), control.progress.subscribe());
    let target = target.paimon()?.stored().clone();
    let sync = Box::pin(sync::run(request, target, source, engine.context.state(), control));
    if let Some(jobs) = jobs {
        return jobs.start(sync, started, progress).await.map(|()| nothing());
    }
    let _running = RunningGuard::start(handle);
    sync.await.map(|report| stream_of(report.schema(), vec![report]))
}
