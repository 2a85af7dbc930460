//! Lets a statement that rewrites stored rows finish beside a stream.
//!
//! A stream commits and compacts every few seconds, and so would win every race against a statement
//! that takes longer. The statement therefore leaves a claim in the table's folder, and streams
//! wait while it stands. A claim is only a courtesy: commits check for conflicts as they always do.
//! It lapses unless it is renewed, so a statement that is killed holds nobody up for long.

use std::time::Duration;

use datafusion::common::Result;
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use super::Table;
use super::storage::unless_missing;

const FILE: &str = "CLAIM";
const LEASE: Duration = Duration::from_secs(15);
const RENEWAL: Duration = Duration::from_secs(3);
/// Lets a stream finish a commit that it began just before the claim was made.
const GRACE: Duration = Duration::from_millis(50);
/// A table without a commit for this long has no busy stream, so the grace is skipped.
const QUIET: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);

/// What streams must put off. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Claim {
    Compactions,
    Commits,
}

#[derive(Serialize, Deserialize)]
struct ClaimFile {
    claim: Claim,
    renewed: i64,
}

/// Does the work under a claim, if a sync writes this table.
pub async fn claiming<T>(table: &Table, claim: Claim, work: impl Future<Output = T>) -> T {
    if table.config().sync.source.is_none() || table.check_writable().is_err() {
        return work.await;
    }
    let ((), latest) = futures::join!(renew(table, claim), table.latest_snapshot());
    if latest
        .ok()
        .flatten()
        .is_some_and(|latest| latest.time_millis > table.environment().millis_ago(QUIET))
    {
        table.environment().sleep(GRACE).await;
    }
    let renewals = async {
        loop {
            table.environment().sleep(RENEWAL).await;
            renew(table, claim).await;
        }
    };
    let outcome = tokio::select! {
    biased;
            outcome = work => outcome,
            never = renewals => never,
        };
    if let Err(error) = table.storage().delete(vec![claim_path(table)]).await {
        log::debug!("the claim on {} is left to lapse: {error}", table.name());
    }
    outcome
}

pub async fn is_claimed(table: &Table, wanted: Claim) -> Result<bool> {
    let parse = |bytes: &[u8]| Ok(serde_json::from_slice::<ClaimFile>(bytes).ok());
    let lease = unless_missing(table.storage().read(&claim_path(table), parse).await)?.flatten();
    Ok(lease.is_some_and(|ClaimFile { claim, renewed }| {
        claim >= wanted
            && u128::from(table.environment().now_millis().abs_diff(renewed)) < LEASE.as_millis()
    }))
}

pub async fn await_unclaimed(table: &Table) -> Result<()> {
    while is_claimed(table, Claim::Commits).await? {
        table.environment().sleep(POLL).await;
    }
    Ok(())
}

async fn renew(table: &Table, claim: Claim) {
    let lease = serde_json::json!(ClaimFile { claim, renewed: table.environment().now_millis() })
        .to_string();
    if let Err(error) = table.storage().put_hint(&claim_path(table), lease.into()).await {
        log::debug!("{} could not be claimed: {error}", table.name());
    }
}

fn claim_path(table: &Table) -> Path {
    table.history_folder("snapshot").join(FILE)
}
