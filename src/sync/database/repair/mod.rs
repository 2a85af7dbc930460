//! A first copy, a repair and a verification: one job with three endings.
//!
//! Say a column of `orders` is added with a default. The log shows the DDL, but not the value that
//! every row now has. The [`Mirror`] commits the state `repairing`. The driver's
//! [`schedule`](super::schedule) then lends the mirror to a [`Repair`], and from then on puts the
//! mirror's share of the log into a [`spool`].
//!
//! 1. [`reshape`] works out the schema that the target needs for the table as it is now.
//! 2. [`read`] reads the table into a hidden table, the [`stage`], range by range. It saves its
//!    progress, so that a later run can resume.
//! 3. The ranges were read at different times. [`align`] replays the spool into the stage, which
//!    then equals the source at one place in the log.
//! 4. The target replays the spool up to the same place.
//! 5. The [`ending`] reads target and stage in key order ([`sides`], [`compare`]), and commits the
//!    rows that differ together with the state `current`.
//! 6. The stage is dropped. The target replays the rest of the spool, and goes back to the driver.
//!
//! In step 5, a first copy would [`adopt`] the stage's files where it can, and a verification would
//! only count its [`findings`]. If a change such as another DDL makes the read useless, the job is
//! *overtaken*, and the driver starts it again.

mod adopt;
mod align;
mod compare;
mod ending;
mod findings;
mod read;
mod reshape;
mod sides;
mod spool;
mod stage;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use itertools::Itertools;
use tokio::sync::watch;

use self::align::{StagedTable, align};
use self::ending::Ending;
pub use self::ending::RepairGoal;
pub use self::findings::Findings;
pub use self::read::FEWEST_RANGE_ROWS;
use self::reshape::RepairShape;
pub use self::reshape::has_narrow_key;
use self::spool::SpoolLimit;
pub use self::spool::{Spool, SpoolReader};
use super::mirror::{Halt, Mirror};
use super::rules::MirrorRules;
use crate::format::cast::is_widening;
use crate::format::options::TableConfig;
use crate::format::schema::TableSchema;
use crate::format::types::TypeKind;
use crate::source::change::{Event, Part};
use crate::source::database::{Signals, TableReader};
use crate::source::{SourceName, SourceSchema, is_transient};
use crate::sync::checkpoint::TableState;
use crate::sync::explain;
use crate::sync::run::{backoff, concerns_all_targets};
use crate::sync::screen::Screener;
use crate::sync::shape::compared_columns;
use crate::sync::targets::{TargetRole, is_rival};
use crate::table::stages;

/// How often a read goes on from its saved progress after an error that may pass.
const READ_ATTEMPTS: u32 = 5;
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);

/// One job that reads source tables whole, for a first copy, a repair or a verification.
pub struct Repair {
    pub goal: RepairGoal,
    pub tables: Vec<SourceName>,
    /// Whether to read one snapshot, because changes made an earlier read in ranges useless.
    pub wants_snapshot: bool,
    /// Whether to stop before a cascade that would call for another repair. A batch run could
    /// otherwise never end.
    pub stops_while_current: bool,
    pub interval: Duration,
    /// The `op_ts` of the rows that are read.
    pub time: i64,
    pub reader: Arc<dyn TableReader>,
    pub signals: Arc<Signals>,
    /// The last barrier whose chunks are in the spool.
    pub passed: watch::Receiver<u64>,
    pub replay: SpoolReader,
    /// How many rows were read so far.
    pub rows: Arc<AtomicU64>,
}

pub enum RepairOutcome {
    /// The target was equal to its source, or now is, but for what a report has found.
    Done(Findings),
    /// Like `Done`, but the target must not follow the log any further in this run.
    Finished(Findings),
    /// The source changed in a way that made the read useless.
    Overtaken(String),
    /// The repair failed for this reason, and left the target's rows as they were.
    Failed(String),
}

/// The error of a read that a change in the source has made useless.
#[derive(Debug)]
struct Overtaken(String);

impl fmt::Display for Overtaken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Overtaken {}

fn overtaken(cause: impl Into<String>) -> DataFusionError {
    DataFusionError::External(Box::new(Overtaken(cause.into())))
}

/// A stage that equals the source at `limit`.
struct AlignedStage {
    stage: Mirror,
    tables: BTreeMap<SourceName, StagedTable>,
    limit: SpoolLimit,
}

impl Repair {
    /// Runs the job, and replays the spool into the mirror. After a [`Halt`] the replay is
    /// incomplete.
    pub async fn run(&mut self, mirror: &mut Mirror) -> Result<RepairOutcome, Halt> {
        mirror.target.settle().await?;
        // An earlier run's stage is found by the place that the target has committed.
        if self.goal != RepairGoal::FirstCopy || mirror.target.pending_changes() > 0 {
            mirror.target.commit_earlier().await?;
        }
        let ended = match self.stage(mirror).await {
            Ok(aligned) => self.end(mirror, aligned).await?,
            Err(error) => Err(error),
        };
        let outcome = match ended {
            Ok(findings) => RepairOutcome::Done(findings),
            Err(error) if concerns_all_targets(&error) => return Err(error.into()),
            Err(error) => match error.find_root() {
                DataFusionError::External(cause) if cause.is::<Overtaken>() => {
                    RepairOutcome::Overtaken(cause.to_string())
                }
                _ => RepairOutcome::Failed(explain(&error)),
            },
        };
        if let Err(error) = stages::drop_stages(&mirror.target.table).await {
            log::warn!(
                "the staged rows of {} are left until the next run: {error}",
                mirror.target.table.name()
            );
        }
        let stops = self.stops_while_current && matches!(outcome, RepairOutcome::Done(_));
        let has_stopped = self.catch_up(mirror, self.replay.spool.limit(None), stops).await?;
        Ok(match outcome {
            RepairOutcome::Done(findings) if has_stopped => RepairOutcome::Finished(findings),
            outcome => outcome,
        })
    }

    /// Replays the spool into the target. With `stops`, it ends before a cascade that calls for a
    /// repair, and tells whether it did.
    pub async fn catch_up(
        &mut self,
        mirror: &mut Mirror,
        mut limit: SpoolLimit,
        stops: bool,
    ) -> Result<bool, Halt> {
        while let Some(mut chunk) = self.replay.next(&mut limit)? {
            mirror.resolve_own(&mut chunk).await?;
            let cascades = chunk.parts.iter().filter_map(|part| match part {
                Part::Event { event: Event::Cascaded(_), transaction, .. } if stops => {
                    Some(*transaction as usize)
                }
                _ => None,
            });
            if let Some(first) = cascades.min() {
                return mirror.apply(&chunk.split(first).0).await.map(|()| true);
            }
            mirror.apply(&chunk).await?;
        }
        Ok(false)
    }

    async fn await_barrier(&mut self) -> Result<()> {
        let barrier = self.signals.ask_for_barrier();
        let passed = self.passed.wait_for(|passed| *passed >= barrier).await;
        passed.map(drop).map_err(|_| exec_datafusion_err!("the sync has stopped"))
    }

    fn check_not_overtaken(&self) -> Result<()> {
        let cause =
            self.tables.iter().find_map(|table| self.replay.spool.invalidation(table, false));
        cause.map_or(Ok(()), |cause| Err(overtaken(cause)))
    }

    async fn stage(&mut self, mirror: &mut Mirror) -> Result<AlignedStage> {
        let mut failures = 0;
        let (mut stage, tables) = loop {
            let error = match self.read(mirror).await {
                Err(error) if !is_rival(&error) => error,
                read => break read?,
            };
            // A DDL may have caused the error. The log will show it, and then the read was
            // overtaken.
            self.await_barrier().await?;
            self.check_not_overtaken()?;
            failures += 1;
            match is_transient(&error) {
                true if failures < READ_ATTEMPTS => {
                    tokio::time::sleep(backoff(failures, LONGEST_BACKOFF)).await
                }
                true => return Err(overtaken(explain(&error))),
                false => return Err(error),
            }
        };
        self.await_barrier().await?;
        let ends: Option<Vec<_>> =
            tables.values().map(|read| Some(read.span.as_ref()?.to)).collect();
        let limit = self.replay.spool.limit(ends.and_then(|ends| ends.into_iter().max()));
        self.check_not_overtaken()?;
        align(&mut stage, &self.replay.spool, limit.clone(), &tables).await?;
        Ok(AlignedStage { stage, tables, limit })
    }

    async fn read(
        &self,
        mirror: &mut Mirror,
    ) -> Result<(Mirror, BTreeMap<SourceName, StagedTable>)> {
        let (plan, mut facts) = (Arc::clone(&mirror.target.plan), Vec::new());
        let (mut screener, mut sources, mut first) = (Screener::new(&plan), Vec::new(), None);
        // Only the first read stays open, since shards may outnumber the server's connections.
        for table in &self.tables {
            let read = self.reader.open(table).await?;
            let source = screener.schema(&read.facts().schema)?;
            if let Some(followed) = mirror.target.reached.table(table) {
                plan.screen.check_not_renamed(&followed.unscreened, &source)?;
            }
            sources.push(source);
            facts.push((read.facts().has_ranges, read.facts().is_new_to_log));
            first.get_or_insert(read);
        }
        let shape =
            RepairShape::of(&plan, &mirror.target.table, &sources, self.goal == RepairGoal::Reset)?;
        let config = TableConfig::parse(&shape.schema)?;
        let rules = MirrorRules::of(&plan, &shape.schema, &config, sources.first());
        Ending::check_possible(self.goal, &plan, &rules, &config)?;
        let schema = stage::schema_for(&plan, &shape.schema, &config, rules, &sources);
        let is_in_ranges = schema.is_keyed()
            && !self.wants_snapshot
            && facts.iter().all(|(has_ranges, _)| *has_ranges);
        let is_fresh = !is_in_ranges || facts.iter().any(|(_, is_new_to_log)| *is_new_to_log);
        let mut stage = stage::open(mirror, &self.tables, schema, is_fresh).await?;
        let done = stage.target.reached.read.clone().unwrap_or_default();
        for (table, learnt) in self.tables.iter().zip(&done.learnt) {
            self.reader.recall(table, learnt)?.map_or(Ok(()), |cause| Err(overtaken(cause)))?;
        }
        self.rows.store(done.rows, Ordering::Relaxed);
        let mut tables = BTreeMap::new();
        for (index, (table, schema)) in self.tables.iter().zip(sources).enumerate() {
            let (opened, mut span) = (first.take(), None);
            if index >= done.whole_tables {
                let read = match opened {
                    Some(read) => read,
                    None => self.reader.open(table).await?,
                };
                match is_in_ranges {
                    true => self.read_ranges(&read, &mut stage.target, &mut mirror.target).await?,
                    false => span = self.read_snapshot(&read, &mut stage.target).await?,
                }
            }
            tables.insert(table.clone(), StagedTable { schema, span });
        }
        Ok((stage, tables))
    }

    /// Brings the target to the stage's place in the log, and runs the ending. An inner error
    /// leaves the target at that place, unrepaired.
    async fn end(
        &mut self,
        mirror: &mut Mirror,
        aligned: AlignedStage,
    ) -> Result<Result<Findings>, Halt> {
        let altered_at = mirror.altered_at;
        self.catch_up(mirror, aligned.limit.clone(), false).await?;
        // A stage skips the log before its snapshot, and so may not know that a column was there.
        if mirror.altered_at != altered_at {
            return Ok(Err(overtaken("a column was dropped and added again while it was read")));
        }
        if mirror.target.reached.tables.iter().any(|table| table.state != TableState::Copying) {
            mirror.target.commit_earlier().await?;
        }
        let before = mirror.target.reached.clone();
        let ended = self.conclude(mirror, aligned).await;
        if ended.is_err() {
            mirror.target.discard_rows().await;
            mirror.target.reached = before;
        }
        Ok(ended)
    }

    async fn conclude(
        &self,
        mirror: &mut Mirror,
        AlignedStage { stage, tables, .. }: AlignedStage,
    ) -> Result<Findings> {
        let (plan, staged) = (Arc::clone(&mirror.target.plan), stage.target.table.schema());
        let sources = tables
            .into_values()
            .map(|read| as_staged(&read.schema, stage.schemas.get(&read.schema.name), staged))
            .collect_vec();
        let mut shape =
            RepairShape::of(&plan, &mirror.target.table, &sources, self.goal == RepairGoal::Reset)?;
        shape.allow_nulls_of(staged)?;
        // If a cascade has called for a repair meanwhile, or the key must change, a verification
        // repairs the target and reports no findings.
        let needs_repair = self
            .tables
            .iter()
            .any(|table| matches!(mirror.state_of(table), Some(TableState::Repairing { .. })));
        let goal = if self.goal == RepairGoal::Report && (needs_repair || shape.changes.is_none()) {
            RepairGoal::Repair
        } else {
            self.goal
        };
        for source in &sources {
            let supplied = compared_columns(&plan, &shape.schema, source)?;
            let fields = shape.schema.fields.iter().enumerate();
            let lacking = fields.filter(|(place, _)| !supplied.contains(place));
            mirror.note_read(&source.name, lacking.map(|(_, field)| field.name.clone()).collect());
        }
        let read = stage.target.reached.read.clone().unwrap_or_default();
        if matches!(goal, RepairGoal::FirstCopy | RepairGoal::Reset) {
            mirror.target.count(0, read.coerced);
        }
        let ending = Ending::new(goal, &plan, &stage.target.table, shape, &sources)?;
        let findings = ending.run(&mut mirror.target, self.rows.load(Ordering::Relaxed)).await?;
        mirror.target.role = TargetRole::Mirror;
        let differs = goal == RepairGoal::Report && findings.rows() > 0;
        for table in &mut mirror.target.reached.tables {
            if differs && self.tables.contains(&table.name) {
                table.state = TableState::Differing;
            }
        }
        Ok(if goal == self.goal { findings } else { Findings::default() })
    }
}

/// A table as the stage has it: with the columns that the log has since added or widened.
fn as_staged(
    read: &SourceSchema,
    logged: Option<&Arc<SourceSchema>>,
    stage: &TableSchema,
) -> Arc<SourceSchema> {
    if let Some(logged) = logged.filter(|logged| logged.is_inferred) {
        return Arc::clone(logged);
    }
    let mut schema = read.clone();
    for column in logged.iter().flat_map(|logged| &logged.columns) {
        let is_newer = |kind: &TypeKind| {
            *kind != column.data_type.kind && is_widening(kind, &column.data_type.kind)
        };
        match schema.position_of(&column.name) {
            Some(place) if is_newer(&schema.columns[place].data_type.kind) => {
                schema.columns[place] = column.clone()
            }
            None if stage.id > 0 && stage.field(&column.name).is_some() => {
                schema.columns.push(column.clone())
            }
            _ => {}
        }
    }
    for column in schema.columns.iter_mut().filter(|column| column.is_flag) {
        if stage.field(&column.name).is_some_and(|field| field.data_type.kind.is_integer()) {
            column.data_type.kind = TypeKind::TinyInt;
        }
    }
    Arc::new(schema)
}
