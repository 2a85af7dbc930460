//! The two failures of a commit that callers act on. After any other error, nothing was committed.

use std::collections::BTreeSet;
use std::error::Error;
use std::fmt;
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result};

use crate::format::manifest::BucketId;
use crate::format::snapshot::Snapshot;

#[derive(Debug)]
pub enum CommitFailure {
    /// Nothing was committed. The work may succeed if it is done again on the newer table.
    Conflict(Conflict),
    /// The change may be part of the table: its files must stay, and it must not be repeated.
    UnknownOutcome,
}

#[derive(Debug)]
pub struct Conflict {
    pub kind: ConflictKind,
    pub reason: String,
    /// Where a statement clashed. Empty if that is not known.
    pub buckets: BTreeSet<BucketId>,
    /// Whether only compactions and plain inserts interfered, so that redoing `buckets` is enough.
    pub redoable: bool,
    /// The snapshot up to which `buckets` is complete.
    pub checked: Option<Arc<Snapshot>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConflictKind {
    StaleSequence,
    Index,
    Files,
    Property,
    Statement,
    Schema,
}

impl CommitFailure {
    pub fn of(error: &DataFusionError) -> Option<&Self> {
        match error.find_root() {
            DataFusionError::External(cause) => cause.downcast_ref(),
            _ => None,
        }
    }
}

impl Conflict {
    /// The conflict behind an error, if that is why nothing was committed.
    pub fn of(error: &DataFusionError) -> Option<&Self> {
        match CommitFailure::of(error)? {
            CommitFailure::Conflict(conflict) => Some(conflict),
            CommitFailure::UnknownOutcome => None,
        }
    }
}

impl ConflictKind {
    pub(super) fn because<T>(self, reason: impl Into<String>) -> Result<T> {
        let (reason, buckets) = (reason.into(), BTreeSet::new());
        let conflict = Conflict { kind: self, reason, buckets, redoable: false, checked: None };
        Err(CommitFailure::Conflict(conflict).into())
    }
}

impl fmt::Display for CommitFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Conflict(conflict) => {
                write!(f, "conflict with another writer: {}; run it again", conflict.reason)
            }
            Self::UnknownOutcome => f.write_str(
                "the outcome is unknown: look at the table before running the statement again",
            ),
        }
    }
}

impl Error for CommitFailure {}

impl From<CommitFailure> for DataFusionError {
    fn from(failure: CommitFailure) -> Self {
        Self::External(Box::new(failure))
    }
}
