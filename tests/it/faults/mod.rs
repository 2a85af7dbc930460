//! Statements under failing, stalling and dying stores. The product has no hooks for this:
//! the tests wrap its `ObjectStore`, or change its files.

mod branches;
mod costs;
mod cross_partition;
mod disk;
mod flipped_bits;
mod hash_index;
mod many_runs;
mod neighbours;
mod not_null;
mod races;
mod retries;
mod row_changes;
pub mod store;
mod sweep;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::support::{Lake, RUNTIME};

const EXPIRE: &str =
    "CALL sys.expire_snapshots(`table` => 'default.t', retain_max => 1, retain_min => 1)";

/// The files that some SQL leaves in an empty warehouse.
fn prepared(sql: &str) -> Arc<InMemory> {
    let files = Arc::new(InMemory::new());
    Lake::over(files.clone()).run(sql);
    files
}

fn contents(files: &InMemory) -> BTreeMap<String, Bytes> {
    // Work in the background may delete a file between the listing and its read.
    let files = &files.fork();
    let read = files.list(None).and_then(|file| async move {
        Ok((file.location.to_string(), files.get(&file.location).await?.bytes().await?))
    });
    RUNTIME.block_on(read.try_collect()).unwrap()
}

fn is_put_of(call: &store::Call, name: &str) -> bool {
    call.verb == "put" && call.path.as_ref().contains(name)
}

fn now() -> String {
    chrono::Utc::now().to_rfc3339()
}

fn is_unknown(error: &impl ToString) -> bool {
    error.to_string().contains("outcome is unknown")
}
