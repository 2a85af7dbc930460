//! The clock and the random numbers behind a catalog's commits.
//!
//! They are passed in, so that a simulation can run racing writers the same way twice.

use std::time::{Duration, Instant};

use chrono::{DateTime, Local, NaiveDateTime, Utc};
use futures::future::BoxFuture;
use uuid::Uuid;

/// Where a catalog gets its times, its waits and the random parts of its file names.
pub trait Environment: Send + Sync {
    /// The time of day, which goes into snapshots and schemas.
    fn now(&self) -> DateTime<Utc>;

    /// A clock that never steps back, for timeouts.
    fn instant(&self) -> Instant;

    /// Waits, as between two attempts at a commit.
    fn sleep(&self, time: Duration) -> BoxFuture<'static, ()>;

    /// Random bits. Files are named by them, so no two calls of any writer may give the same.
    fn random(&self) -> u128;
}

/// The machine's own.
pub struct SystemEnvironment;

impl Environment for SystemEnvironment {
    fn now(&self) -> DateTime<Utc> {
        Utc::now()
    }

    fn instant(&self) -> Instant {
        tokio::time::Instant::now().into_std()
    }

    fn sleep(&self, time: Duration) -> BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep(time))
    }

    fn random(&self) -> u128 {
        Uuid::new_v4().as_u128()
    }
}

impl dyn Environment {
    pub(crate) fn now_millis(&self) -> i64 {
        self.now().timestamp_millis()
    }

    pub(crate) fn millis_ago(&self, age: Duration) -> i64 {
        self.now_millis().saturating_sub(i64::try_from(age.as_millis()).unwrap_or(i64::MAX))
    }

    /// What the machine's clock shows, which is how Java stamps files and tags.
    pub(crate) fn wall_time(&self) -> NaiveDateTime {
        self.now().with_timezone(&Local).naive_local()
    }

    pub(crate) fn uuid(&self) -> Uuid {
        uuid::Builder::from_random_bytes(self.random().to_be_bytes()).into_uuid()
    }

    /// A random part of `time`.
    pub(crate) fn jitter(&self, time: Duration) -> Duration {
        time / u32::from(u16::MAX) * u32::from(self.random() as u16)
    }
}
