//! Keeps a run's [`Status`] up to date, and has it stored once the run has opened its targets.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::DataFusionError;
use datafusion::common::runtime::JoinSet;
use tokio::sync::watch;
use twox_hash::XxHash64;

use super::cut::Cuts;
use super::plan::SyncPlan;
use super::report::{SyncReport, TargetReport};
use super::run::may_pass;
use super::status::{Fault, Status, TargetStatus, now_millis};
use super::targets::is_rival;
use super::{SyncControl, explain, reporter, storable};
use crate::source::Subscription;
use crate::table::is_outage;

const REFRESH: Duration = Duration::from_millis(100);
/// A run that ends does not wait long for a store that is down.
const LAST_WRITE: Duration = Duration::from_secs(5);

pub struct Monitor {
    plan: Arc<SyncPlan>,
    status: watch::Sender<Status>,
    refreshed: Instant,
    pub cuts: Cuts,
    /// What the last run stored.
    earlier: Status,
    /// What a stream needs to ask its source about retained log. The task that asks takes it.
    subscription: Option<Subscription>,
    /// Empty until the targets are open, so that a run that fails sooner stores no status.
    tasks: JoinSet<()>,
}

impl Monitor {
    pub fn new(plan: &Arc<SyncPlan>, control: &SyncControl) -> Self {
        let source = format!("{}:{}", plan.source.kind(), plan.selector);
        let statement = format!("{source}\n{}", plan.table.target_table);
        let status = watch::Sender::new(Status {
            id: format!("{:016x}", XxHash64::oneshot(0, statement.as_bytes())),
            database: plan.database.clone(),
            source,
            interval_millis: control.interval.as_millis().try_into().unwrap_or(i64::MAX),
            is_running: true,
            started: now_millis(),
            ..Status::default()
        });
        for board in &control.boards {
            board.add(&control.catalog_name, status.subscribe());
        }
        let mut monitor = Self {
            plan: Arc::clone(plan),
            status,
            refreshed: Instant::now(),
            cuts: Cuts::default(),
            earlier: Status::default(),
            subscription: plan.subscription(control).ok().filter(|_| control.streaming),
            tasks: JoinSet::new(),
        };
        monitor.refresh(&SyncReport::default());
        monitor
    }

    /// Starts storing the status. Called once the targets are open.
    pub async fn begin(&mut self, report: &SyncReport) {
        if !self.tasks.is_empty() {
            return;
        }
        let plan = Arc::clone(&self.plan);
        self.earlier = self.stored().await;
        self.cuts = Cuts::after(std::mem::take(&mut self.earlier.cuts));
        self.refresh(report);
        if let Some(subscription) = self.subscription.take() {
            let status = self.status.clone();
            self.tasks.spawn(reporter::watch_retained_log(Arc::clone(&plan), subscription, status));
        }
        self.tasks.spawn(reporter::keep_storing(plan, self.status.subscribe()));
    }

    /// Starts storing the status of a run that keeps trying, but has not opened its targets. The
    /// status lists the last run's targets. Does nothing while that run is still alive.
    pub async fn take_over(&mut self, report: &SyncReport) {
        if self.tasks.is_empty() {
            let earlier = self.stored().await;
            if !earlier.targets.is_empty() && (!earlier.is_running || earlier.is_dead(now_millis()))
            {
                self.begin(report).await;
            }
        }
    }

    async fn stored(&self) -> Status {
        let stored = reporter::stored(&self.plan.catalog, &self.plan.database).await;
        let is_own = |status: &Status| status.id == self.status.borrow().id;
        stored.unwrap_or_default().into_iter().find(is_own).unwrap_or_default()
    }

    pub fn is_due(&self) -> bool {
        self.refreshed.elapsed() >= REFRESH
    }

    pub fn refresh(&mut self, report: &SyncReport) {
        self.refreshed = Instant::now();
        let (only, unopened) = (&self.plan.table.target_table, TargetReport::default());
        let only =
            (!self.plan.is_whole_database && report.tables.is_empty()).then_some((only, &unopened));
        let lines = report.tables.iter().chain(only);
        let mut targets: BTreeMap<_, _> =
            lines.map(|(name, line)| (name.clone(), self.describe(name, line))).collect();
        if targets.is_empty() && self.status.borrow().fault.is_some() {
            let uncounted = |it: TargetStatus| TargetStatus {
                changes: 0,
                commits: 0,
                repairs: 0,
                errors: 0,
                ..it
            };
            let earlier = self.earlier.targets.clone().into_iter();
            targets.extend(earlier.map(|(name, target)| (name, uncounted(target))));
        }
        let cuts = self.cuts.complete().to_vec();
        self.status.send_modify(|status| (status.targets, status.cuts) = (targets, cuts));
    }

    fn describe(&self, name: &str, line: &TargetReport) -> TargetStatus {
        let earlier = self.earlier.targets.get(name);
        let (state, reason) = line.activity.clone().unwrap_or((line.state, line.reason.clone()));
        let state = match state {
            "" => "current",
            "resetting" => "copying",
            state => state,
        };
        let was_current_at = earlier.filter(|_| state != "copying").and_then(|it| it.current_at);
        TargetStatus {
            state: state.to_owned(),
            reason: reason.as_deref().map(storable),
            current_at: line.current_at.or(was_current_at),
            position: line.position.clone().or_else(|| earlier?.position.clone()),
            changes: line.tally.changes,
            commits: line.tally.commits,
            repairs: line.repairs,
            errors: line.errors,
            verification: line.verification.clone().or_else(|| earlier?.verification.clone()),
        }
    }

    /// Shows an error at once, since closing the targets after it may take a while.
    pub fn show_fault(&self, error: &DataFusionError) {
        let fault = Fault { reason: storable(&explain(error)), may_pass: may_pass(error) };
        self.status.send_modify(|status| status.fault = Some(fault));
    }

    pub fn count_fault(&mut self, error: &DataFusionError, report: &SyncReport) {
        self.show_fault(error);
        self.status.send_modify(|status| status.faults += 1);
        self.refresh(report);
    }

    pub fn clear_fault(&self) {
        self.status.send_if_modified(|status| status.fault.take().is_some());
    }

    pub async fn finish(&mut self, report: &SyncReport, error: Option<&DataFusionError>) {
        let has_begun = !self.tasks.is_empty();
        self.tasks.shutdown().await;
        match error {
            Some(error) => self.count_fault(error, report),
            None => self.refresh(report),
        }
        if has_begun && !error.is_some_and(|error| is_rival(error) || is_outage(error)) {
            let mut status = Status { is_running: false, ..self.status.borrow().clone() };
            status.fault.take_if(|fault| error.is_none() && fault.may_pass);
            _ = tokio::time::timeout(LAST_WRITE, reporter::store(&self.plan, status)).await;
        }
    }
}
