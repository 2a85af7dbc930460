//! Drops partitions that are older than a time (`PartitionExpire`, `PartitionTimeExtractor`).

use std::cmp::Reverse;

use chrono::format::{Parsed, StrftimeItems, parse};
use chrono::{Local, NaiveDateTime, NaiveTime, TimeDelta};
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use itertools::Itertools;

use crate::format::binary_row::BinaryRow;
use crate::format::manifest::ManifestEntry;
use crate::format::options::{PartitionExpiry, PartitionExpiryStrategy};
use crate::format::paths::{partition_path, partition_texts};
use crate::format::time_pattern::strftime_of;
use crate::table::commit::{Commit, CommitKind, Conflict, Guard, Overwrite};
use crate::table::{AllFiles, Table};

const DEFAULT_FORMATS: [&str; 2] = ["%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d"];

impl Table {
    /// Returns the partitions that it dropped, oldest first.
    pub async fn expire_partitions(&self, expiry: &PartitionExpiry) -> Result<Vec<BinaryRow>> {
        if self.schema().partition_keys.is_empty() {
            return plan_err!("{} has no partitions to expire", self.name());
        }
        let table = self.with_retry_budget(None);
        loop {
            let base = self.latest_snapshot().await?;
            let files = self.live_entries(base.as_deref(), &AllFiles).await?;
            let expired = self.expired_partitions(&files, expiry)?;
            if expired.is_empty() {
                return Ok(expired);
            }
            let mut commit = Commit::new(CommitKind::Overwrite, base);
            commit.overwrite = Some(Overwrite::Partitions(expired.clone()));
            if expiry.strategy == PartitionExpiryStrategy::UpdateTime {
                // A partition that is written meanwhile is no longer old.
                commit.guards.push(Guard::not_written(expired.iter().cloned().collect()));
            }
            match table.commit(&commit).await {
                Err(error) if Conflict::of(&error).is_some() => {
                    table.retry().pause_or_give_up(self.name()).await?;
                }
                committed => return committed.map(|_| expired),
            }
        }
    }

    /// Times in partition values and manifests are on the writer's wall clock.
    fn expired_partitions(
        &self,
        files: &[ManifestEntry],
        expiry: &PartitionExpiry,
    ) -> Result<Vec<BinaryRow>> {
        let age = expiry.time.ok_or_else(|| {
            plan_datafusion_err!(
                "give expiration_time, or set partition.expiration-time on {}",
                self.name()
            )
        })?;
        let age = TimeDelta::from_std(age).unwrap_or(TimeDelta::MAX);
        let cutoff =
            Local::now().naive_local().checked_sub_signed(age).unwrap_or(NaiveDateTime::MIN);
        let format = expiry.timestamp_formatter.as_deref().map(strftime_of).transpose()?;
        let formats = format.as_deref().map_or(DEFAULT_FORMATS.to_vec(), |format| vec![format]);
        let fields = self.schema().partition_fields();

        let (mut expired, mut undated) = (Vec::new(), Vec::new());
        for files in files.chunk_by(|a, b| a.id.partition == b.id.partition) {
            let partition = &files[0].id.partition;
            let millis = match expiry.strategy {
                PartitionExpiryStrategy::UpdateTime => {
                    files.iter().map(|entry| entry.file.creation_time.unwrap_or(i64::MAX)).max()
                }
                PartitionExpiryStrategy::ValuesTime => {
                    let values = partition_texts(partition, &fields, false)?;
                    let pattern = expiry.timestamp_pattern.as_deref();
                    let text = fill(pattern, &self.schema().partition_keys, &values);
                    let time =
                        text.and_then(|text| formats.iter().find_map(|f| parse_time(&text, f)));
                    time.map(|time| time.and_utc().timestamp_millis())
                }
            };
            match millis {
                Some(millis) if millis >= cutoff.and_utc().timestamp_millis() => {}
                Some(millis) => expired.push((millis, partition.clone())),
                None => undated.push(partition),
            }
        }
        if let Some(example) = undated.first() {
            log::warn!(
                "{} partitions of {} never expire, as they hold no time, such as {}: see partition.timestamp-formatter",
                undated.len(),
                self.name(),
                partition_path(example, &fields, self.config())?
            );
        }
        Ok(expired.into_iter().sorted().take(expiry.max_num).map(|(_, row)| row).collect())
    }
}

/// Puts values for the `$column`s of a pattern. `None` if one of them is NULL.
fn fill(pattern: Option<&str>, names: &[String], values: &[Option<String>]) -> Option<String> {
    let Some(pattern) = pattern else { return values.first()?.clone() };
    let mut pieces = pattern.split('$');
    let mut text = pieces.next()?.to_owned();
    for piece in pieces {
        let named = names.iter().zip(values).filter(|(name, _)| piece.starts_with(*name));
        let (name, value) = named.min_by_key(|(name, _)| Reverse(name.len()))?;
        text.extend([value.as_deref()?, &piece[name.len()..]]);
    }
    Some(text)
}

/// The day must be given. What is left out of the time is zero.
fn parse_time(text: &str, format: &str) -> Option<NaiveDateTime> {
    let mut parsed = Parsed::new();
    parse(&mut parsed, text, StrftimeItems::new(format)).ok()?;
    if parsed.minute().is_none() {
        parsed.set_minute(0).ok()?;
    }
    let time = parsed.to_naive_time().unwrap_or(NaiveTime::MIN);
    Some(parsed.to_naive_date().ok()?.and_time(time))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn java_patterns_give_the_time() {
        for (pattern, text, time) in [
            ("yyyyMMdd", "20240102", "2024-01-02T00:00:00"),
            ("yyyyMMddHH", "2024010215", "2024-01-02T15:00:00"),
            ("yyyy-MM-dd'T'HH:mm", "2024-01-02T03:04", "2024-01-02T03:04:00"),
        ] {
            assert_eq!(parse_time(text, &strftime_of(pattern).unwrap()), time.parse().ok());
        }
    }

    #[test]
    fn the_longest_column_name_wins() {
        let names = ["dt".to_owned(), "dt1".to_owned()];
        let values = [Some("a".to_owned()), Some("b".to_owned())];
        assert_eq!(fill(Some("$dt1 $dt:00"), &names, &values).unwrap(), "b a:00");
    }
}
