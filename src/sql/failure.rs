//! An error as a program wants it: a kind to act on, and a message to show.

use datafusion::arrow::error::ArrowError;
use datafusion::common::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;

use crate::source::is_transient;
use crate::sync::explain;
use crate::table::commit::CommitFailure;
use crate::table::is_outage;

/// The kind and the wording of an error that this crate returned.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// What went wrong.
    pub kind: FailureKind,
    /// The cause, without the name of the stage of DataFusion that met it.
    pub message: String,
}

/// The kinds of [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureKind {
    /// The SQL cannot be parsed.
    Syntax,
    /// The request names something that is not there, or asks for what a table does not allow.
    Invalid,
    /// The request needs a feature that this crate lacks.
    Unsupported,
    /// A value cannot be computed or stored, or a file or a source holds what it must not.
    Data,
    /// Another writer interfered. Nothing was committed, and the request can be made again.
    Conflict,
    /// The store did not say whether it took the commit.
    UnknownOutcome,
    /// A store, a catalog service or a source has failed, or cannot be reached.
    Io,
    /// The limit of memory, or of disk space for spilling, was reached.
    Resources,
    /// Any other error.
    Other,
}

impl From<&DataFusionError> for Failure {
    fn from(error: &DataFusionError) -> Self {
        let message = match error.find_root() {
            DataFusionError::SQL(cause, _) => match &**cause {
                ParserError::ParserError(text) | ParserError::TokenizerError(text) => {
                    format!("syntax error: {text}")
                }
                ParserError::RecursionLimitExceeded => "the statement is nested too deeply".into(),
            },
            _ => explain(error),
        };
        Self { kind: kind_of(error), message }
    }
}

fn kind_of(error: &DataFusionError) -> FailureKind {
    match (CommitFailure::of(error), error.find_root()) {
        (Some(CommitFailure::Conflict(_)), _) => FailureKind::Conflict,
        (Some(CommitFailure::UnknownOutcome), _) => FailureKind::UnknownOutcome,
        (_, DataFusionError::SQL(..)) => FailureKind::Syntax,
        (_, DataFusionError::Plan(_))
        | (_, DataFusionError::SchemaError(..) | DataFusionError::Configuration(_)) => {
            FailureKind::Invalid
        }
        (_, DataFusionError::NotImplemented(_)) => FailureKind::Unsupported,
        (_, DataFusionError::ResourcesExhausted(_)) => FailureKind::Resources,
        (_, DataFusionError::ObjectStore(_) | DataFusionError::IoError(_)) => FailureKind::Io,
        _ if is_outage(error) || is_transient(error) => FailureKind::Io,
        (_, DataFusionError::ArrowError(cause, _))
            if matches!(**cause, ArrowError::IoError(..)) =>
        {
            FailureKind::Io
        }
        (_, DataFusionError::ArrowError(..) | DataFusionError::ParquetError(_))
        | (_, DataFusionError::Execution(_)) => FailureKind::Data,
        _ => FailureKind::Other,
    }
}
