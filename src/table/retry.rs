//! Backoff between attempts that lost a race.
//!
//! Retry loops nest: a statement runs again, within it a write renumbers its rows, and within that
//! a commit takes the next snapshot id. All draw on one [`RetryBudget`], which the table handle of
//! the statement carries, so `commit.timeout` and `commit.max-retries` limit their sum.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::{Result, exec_err};
use parking_lot::Mutex;

use super::{Table, TableName};
use crate::environment::Environment;
use crate::format::options::CommitRetries;

/// Gentler than doubling, as a writer that waits much longer than its rivals starves.
const GROWTH: f64 = 1.3;

/// What one statement has spent on lost races.
#[derive(Debug, Default)]
pub struct RetryBudget(Mutex<Spent>);

#[derive(Debug, Default)]
struct Spent {
    first_loss: Option<Instant>,
    retries: u64,
    longest_wait: Duration,
}

pub struct Retry {
    environment: Arc<dyn Environment>,
    limits: CommitRetries,
    budget: Arc<RetryBudget>,
}

impl Table {
    /// A handle for one statement, whose retry loops share a budget: the one that this handle
    /// has, else `given`, else a new one.
    pub fn with_retry_budget(&self, given: Option<Arc<RetryBudget>>) -> Self {
        Self(Arc::clone(&self.0), Some(self.1.clone().or(given).unwrap_or_default()))
    }

    pub fn retry(&self) -> Retry {
        Retry {
            environment: Arc::clone(self.environment()),
            limits: self.config().commit,
            budget: self.1.clone().unwrap_or_default(),
        }
    }
}

impl Retry {
    /// Waits before the next attempt, or returns false if there must be none.
    pub async fn pause(&self) -> bool {
        let Some(wait) = self.next_wait() else { return false };
        self.environment.sleep(wait).await;
        true
    }

    /// Like [`Retry::pause`], with an error for the end.
    pub async fn pause_or_give_up(&self, table: &TableName) -> Result<()> {
        if !self.pause().await {
            let losses = self.budget.0.lock().retries + 1;
            return exec_err!(
                "other writers of {table} won {losses} times in a row: raise commit.timeout or commit.max-retries"
            );
        }
        Ok(())
    }

    fn next_wait(&self) -> Option<Duration> {
        let CommitRetries { timeout, max_retries, min_retry_wait, max_retry_wait } = self.limits;
        let mut spent = self.budget.0.lock();
        let now = self.environment.instant();
        let elapsed = now - *spent.first_loss.get_or_insert(now);
        let time_left = timeout.saturating_sub(elapsed);
        if time_left.is_zero() || max_retries.is_some_and(|max| spent.retries >= max) {
            return None;
        }
        spent.retries += 1;
        let grown = spent.longest_wait.max(min_retry_wait).as_secs_f64() * GROWTH;
        let longest =
            Duration::try_from_secs_f64(grown).unwrap_or(Duration::MAX).min(max_retry_wait);
        spent.longest_wait = longest;
        let shortest = min_retry_wait.min(longest);
        Some((shortest + self.environment.jitter(longest - shortest)).min(time_left))
    }
}
