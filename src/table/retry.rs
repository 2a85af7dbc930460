//! Backoff between attempts that lost a race.

use std::time::Duration;

use datafusion::common::{Result, exec_err};
use tokio::time::{Instant, sleep};

use crate::format::options::{CommitRetries, TableConfig};

/// Gentler than doubling, as a writer that waits much longer than its rivals starves.
const GROWTH: f64 = 1.3;

#[derive(Debug)]
pub struct Retry {
    limits: CommitRetries,
    started: Instant,
    retries: u64,
    longest_wait: Duration,
}

impl Retry {
    pub fn new(config: &TableConfig) -> Self {
        let limits = config.commit;
        let longest_wait = limits.min_retry_wait.min(limits.max_retry_wait);
        Self { limits, started: Instant::now(), retries: 0, longest_wait }
    }

    /// Waits before the next attempt, or returns false if there must be none.
    pub async fn pause(&mut self) -> bool {
        let CommitRetries { timeout, max_retries, min_retry_wait, max_retry_wait } = self.limits;
        let time_left = timeout.saturating_sub(self.started.elapsed());
        if time_left.is_zero() || max_retries.is_some_and(|max| self.retries >= max) {
            return false;
        }
        self.retries += 1;
        let grown = Duration::try_from_secs_f64(self.longest_wait.as_secs_f64() * GROWTH);
        self.longest_wait = grown.unwrap_or(Duration::MAX).min(max_retry_wait);
        let wait = rand::random_range(min_retry_wait.min(self.longest_wait)..=self.longest_wait);
        sleep(wait.min(time_left)).await;
        true
    }

    /// Like [`Retry::pause`], with an error for the end.
    pub(super) async fn pause_or_give_up(&mut self, table: &super::TableName) -> Result<()> {
        if !self.pause().await {
            return exec_err!(
                "other writers of {table} won {} times in a row: raise commit.timeout or commit.max-retries",
                self.retries + 1
            );
        }
        Ok(())
    }
}
