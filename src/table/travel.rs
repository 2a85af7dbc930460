//! Hints, and the snapshots that time travel names (`TimeTravelUtil`).

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::DateTime;
use datafusion::common::{Result, plan_datafusion_err, plan_err};

use super::Table;
use crate::format::options::{TimeTravel, check_hint};
use crate::format::paths::check_name;
use crate::format::snapshot::Snapshot;

impl Table {
    /// The table under the options of one statement. If they name a past version, the result has
    /// that version's schema and is read-only.
    pub async fn with_options(&self, options: &BTreeMap<String, String>) -> Result<Self> {
        if options.is_empty() {
            return Ok(self.clone());
        }
        options.iter().try_for_each(|(key, value)| check_hint(key, value))?;
        let mut hints = self.0.hints.clone();
        hints.extend(options.clone());
        let hinted = self.view(Arc::clone(self.schema()), hints, None)?;
        let Some(travel) = &hinted.config().scan.travel else { return Ok(hinted) };
        // An option that forbids reading today forbids reading the past too.
        hinted.config().check_readable()?;
        let snapshot = self.snapshot_for(travel).await?;
        hinted.at(snapshot).await
    }

    /// The table as it was then, with that version's schema.
    pub async fn at(&self, snapshot: Arc<Snapshot>) -> Result<Self> {
        self.view(self.schema_at(snapshot.schema_id).await?, self.0.hints.clone(), Some(snapshot))
    }

    /// The rows of that snapshot, in the table's present columns.
    pub fn pinned_to(&self, snapshot: Arc<Snapshot>) -> Result<Self> {
        self.view(Arc::clone(self.schema()), self.0.hints.clone(), Some(snapshot))
    }

    pub fn pinned_snapshot(&self) -> Option<Arc<Snapshot>> {
        self.0.travelled_to.clone()
    }

    pub async fn snapshot_for(&self, travel: &TimeTravel) -> Result<Arc<Snapshot>> {
        match travel {
            TimeTravel::Snapshot(id) => self.snapshot_at(*id).await,
            TimeTravel::Tag(name) => Ok(Arc::new(self.tag(name).await?.snapshot)),
            TimeTravel::Version(version) => self.snapshot_of_version(version).await,
            TimeTravel::Timestamp(millis) => self.snapshot_as_of(*millis).await?.ok_or_else(|| {
                let time = DateTime::from_timestamp_millis(*millis);
                let time = time.map_or_else(|| millis.to_string(), |time| time.to_string());
                plan_datafusion_err!("{} has no snapshot from {time} or earlier", self.name())
            }),
        }
    }

    /// The last snapshot that was committed at or before the time.
    pub async fn snapshot_as_of(&self, millis: i64) -> Result<Option<Arc<Snapshot>>> {
        Ok(self.bisect(|snapshot| snapshot.time_millis <= millis).await?.0)
    }

    /// `holds` must be true of every snapshot after that one too.
    pub async fn first_snapshot_that(
        &self,
        holds: impl Fn(&Snapshot) -> bool,
    ) -> Result<Option<Arc<Snapshot>>> {
        Ok(self.bisect(|snapshot| !holds(snapshot)).await?.1)
    }

    async fn snapshot_of_version(&self, version: &str) -> Result<Arc<Snapshot>> {
        check_name("version", version)?;
        if let Some(tag) = self.history().find_tag(self, version).await? {
            return Ok(Arc::new(tag.snapshot));
        }
        if let Ok(id) = version.parse() {
            return self.snapshot_at(id).await;
        }
        let Some(Ok(watermark)) = version.strip_prefix("watermark-").map(str::parse::<i64>) else {
            return plan_err!("{} has no tag or snapshot '{version}'", self.name());
        };
        let reached =
            self.first_snapshot_that(|snapshot| snapshot.watermark >= Some(watermark)).await?;
        reached.ok_or_else(|| {
            plan_datafusion_err!(
                "no snapshot of {} has reached the watermark {watermark}",
                self.name()
            )
        })
    }

    /// The last snapshot that is early, and the first that is not.
    async fn bisect(
        &self,
        is_early: impl Fn(&Snapshot) -> bool,
    ) -> Result<(Option<Arc<Snapshot>>, Option<Arc<Snapshot>>)> {
        let ids = self.snapshot_ids().await?;
        let (mut low, mut high) = (0, ids.len());
        let (mut last_early, mut first_late) = (None, None);
        while low < high {
            let middle = low.midpoint(high);
            match self.find_snapshot(ids[middle]).await? {
                Some(late) if !is_early(&late) => (high, first_late) = (middle, Some(late)),
                early_or_expired => (low, last_early) = (middle + 1, early_or_expired),
            }
        }
        Ok((last_early, first_late))
    }
}
