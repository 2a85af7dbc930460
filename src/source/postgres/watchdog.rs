//! Tells a connection that is lost from a server that is slow.
//!
//! A query may rightly wait for hours, for a lock or for open transactions, so no timeout will do.
//! Instead a long wait makes us ask on a new connection whether the backend is still at work.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::{DataFusionError, Result};
use futures::FutureExt;
use tokio::time::{sleep, timeout};

use super::connect::{PostgresDatabase, failure};
use crate::source::transient;

/// Names a backend. Its process id alone could be another's on a server that took over.
pub const BACKEND_ID: &str = "SELECT pid || ' ' || extract(epoch FROM backend_start) \
    FROM pg_stat_activity WHERE pid = pg_backend_pid()";
const WAITS: &str = "SELECT coalesce(wait_event_type, ''), coalesce(wait_event, '') \
    FROM pg_stat_activity WHERE pid || ' ' || extract(epoch FROM backend_start) = $1";
const TERMINATE: &str = "SELECT pg_terminate_backend(pid) \
    FROM pg_stat_activity WHERE pid || ' ' || extract(epoch FROM backend_start) = $1";

const PAUSE: Duration = Duration::from_secs(10);
/// Each check of a backend that is not working adds points, and at this many the connection counts
/// as lost. One check is not enough, since the answer may be on its way.
const LOST: u32 = 60;
const IDLE_POINTS: u32 = LOST / 2;
/// A backend that is sending may have a very large value, and a slow link.
const SENDING_POINTS: u32 = 2;

/// Watches one backend, of which it holds the database and the id.
#[derive(Clone)]
pub struct Watchdog(Arc<(PostgresDatabase, String)>);

impl Watchdog {
    /// `backend` is the answer to [`BACKEND_ID`].
    pub fn new(database: &PostgresDatabase, backend: String) -> Self {
        Self(Arc::new((database.clone(), backend)))
    }

    /// Awaits the backend's answer, unless the connection turns out to be lost.
    pub async fn guard<T>(&self, answer: impl Future<Output = T>) -> Result<T> {
        let mut answer = pin!(answer);
        // Polled once without a timer, because a timer for each row would cost more than decoding
        // it.
        if let Some(ready) = (&mut answer).now_or_never() {
            return Ok(ready);
        }
        tokio::select! {
            biased;
            answer = answer => Ok(answer),
            lost = Box::pin(self.clone().until_lost()) => Err(lost),
        }
    }

    /// Returns once the backend is known not to be working on an answer.
    pub async fn until_lost(self) -> DataFusionError {
        let mut points = 0;
        while points < LOST {
            sleep(PAUSE).await;
            points = match timeout(PAUSE, self.suspicion()).await {
                Ok(Ok(0)) => 0,
                Ok(Ok(more)) => points + more,
                // A server that is full says nothing of our backend, but does answer.
                Ok(Err(error)) if error.to_string().contains("too many") => points,
                _ => points + IDLE_POINTS,
            };
        }
        // Otherwise the backend would keep the slot, or its locks, until the server notices the
        // loss too.
        _ = timeout(PAUSE, self.terminate()).await;
        transient(format!("the connection to PostgreSQL at {} fell silent", self.0.0.endpoint))
    }

    async fn suspicion(&self) -> Result<u32> {
        let (database, backend) = &*self.0;
        let row = database.client().await?.query_opt(WAITS, &[backend]).await.map_err(failure)?;
        let Some(row) = row else { return Ok(IDLE_POINTS) };
        let text = |index| row.try_get::<_, &str>(index).map_err(failure);
        Ok(match (text(0)?, text(1)?) {
            ("Client", event) if event.contains("Write") => SENDING_POINTS,
            ("Client" | "Activity", _) => IDLE_POINTS,
            _ => 0,
        })
    }

    async fn terminate(&self) -> Result<u64> {
        let (database, backend) = &*self.0;
        database.client().await?.execute(TERMINATE, &[backend]).await.map_err(failure)
    }
}
