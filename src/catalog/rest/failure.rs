//! How a call to the service can fail, and what that says about its effect.

use datafusion::common::DataFusionError;

use crate::table::commit::CommitFailure;
use crate::table::outage;

#[derive(Debug)]
pub struct RestFailure {
    pub cause: Cause,
    /// What the service says is missing or taken, such as `TABLE`. Empty if it does not say.
    pub resource: String,
    /// Names the service, and holds no secret.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    NotSent,
    /// The reply did not come, or cannot be read.
    NoReply,
    Status(u16),
}

impl RestFailure {
    pub fn new(cause: Cause, message: String) -> Self {
        Self { cause, resource: String::new(), message }
    }

    pub fn is_missing(&self) -> bool {
        self.cause == Cause::Status(404)
    }

    pub fn is_forbidden(&self) -> bool {
        self.cause == Cause::Status(403)
    }

    pub fn is_taken(&self) -> bool {
        self.cause == Cause::Status(409)
    }

    /// Whether the service has no such operation. An older one does not even know its URL.
    pub fn is_unsupported(&self) -> bool {
        matches!(self.cause, Cause::Status(405 | 501))
            || self.is_missing() && self.resource.is_empty()
    }

    /// Whether the call may have been carried out all the same.
    pub fn is_in_doubt(&self) -> bool {
        matches!(self.cause, Cause::NoReply | Cause::Status(408 | 500 | 502..))
    }

    /// Whether the call may even now be under way, as the service itself has not answered.
    pub fn may_be_pending(&self) -> bool {
        self.is_in_doubt() && !matches!(self.cause, Cause::Status(500 | 503))
    }

    pub fn with_unknown_outcome(self) -> DataFusionError {
        DataFusionError::from(CommitFailure::UnknownOutcome).context(self.message)
    }
}

impl From<RestFailure> for DataFusionError {
    fn from(failure: RestFailure) -> Self {
        match failure.cause {
            Cause::NotSent | Cause::Status(429) => outage(failure.message),
            _ if failure.is_in_doubt() => outage(failure.message),
            _ => Self::Execution(failure.message),
        }
    }
}

/// A garbled reply may be quoted only where it cannot hold a secret.
pub(super) fn garbled(service: &str, what: impl std::fmt::Display) -> DataFusionError {
    DataFusionError::Execution(format!("the REST catalog at {service} sent {what}"))
}
