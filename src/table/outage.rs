//! Tells the errors of a store or service that is out of order, which waiting may cure.

use std::error::Error;
use std::fmt;
use std::io::ErrorKind;
use std::iter::successors;

use datafusion::common::DataFusionError;

use super::failure::CommitFailure;

/// An outage that is known only by its message.
#[derive(Debug)]
struct Outage(String);

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for Outage {}

pub fn outage(message: String) -> DataFusionError {
    DataFusionError::External(Box::new(Outage(message)))
}

/// False where the store has answered that one file is missing, taken or forbidden.
pub fn is_outage(error: &DataFusionError) -> bool {
    let causes = || successors(Some(error as &(dyn Error + 'static)), |&cause| cause.source());
    let has_failed = |cause: &(dyn Error + 'static)| {
        let store = match cause.downcast_ref() {
            Some(DataFusionError::ObjectStore(store)) => Some(&**store),
            _ => cause.downcast_ref(),
        };
        matches!(store, Some(object_store::Error::Generic { .. }))
            || matches!(cause.downcast_ref(), Some(CommitFailure::UnknownOutcome))
            || cause.is::<Outage>()
    };
    let concerns_one_file = |cause: &(dyn Error + 'static)| {
        use ErrorKind::{InvalidFilename, IsADirectory, NotADirectory, PermissionDenied};
        let kind = cause.downcast_ref().map(std::io::Error::kind);
        matches!(kind, Some(PermissionDenied | NotADirectory | IsADirectory | InvalidFilename))
    };
    causes().any(has_failed) && !causes().any(concerns_one_file)
}
