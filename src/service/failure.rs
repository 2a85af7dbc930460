//! An error as a client gets it, with the SQLSTATE by which drivers tell one kind from another.

use std::io;

use datafusion::arrow::error::ArrowError;
use datafusion::common::DataFusionError;
use pgwire::error::ErrorInfo;
use pgwire::messages::PgWireBackendMessage;

use crate::sql::Failure;
use crate::sql::access::Denied;

pub const NOT_SUPPORTED: &str = "0A000";
pub const PROTOCOL_VIOLATION: &str = "08P01";
pub const BAD_VALUE: &str = "22023";
pub const OVER_LIMIT: &str = "54000";
pub const CANCELLED: &str = "57014";

pub type ClientResult<T> = Result<T, ClientFailure>;

#[derive(Debug)]
pub enum ClientFailure {
    /// An error that can be sent to the client.
    Refused {
        state: &'static str,
        message: String,
    },
    Socket(io::Error),
}

pub fn refuse<T>(state: &'static str, message: impl Into<String>) -> ClientResult<T> {
    Err(ClientFailure::Refused { state, message: message.into() })
}

impl ClientFailure {
    /// `severity` is ERROR, or FATAL if the server hangs up afterwards.
    pub fn into_message(self, severity: &str) -> io::Result<PgWireBackendMessage> {
        let (state, message) = match self {
            Self::Refused { state, message } => (state, message.replace('\0', "\\0")),
            Self::Socket(error) => return Err(error),
        };
        let mut info = ErrorInfo::new(severity.into(), state.into(), message);
        info.severity_nonlocalized = Some(severity.into());
        Ok(PgWireBackendMessage::ErrorResponse(info.into()))
    }
}

impl From<io::Error> for ClientFailure {
    fn from(error: io::Error) -> Self {
        Self::Socket(error)
    }
}

impl From<ArrowError> for ClientFailure {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<DataFusionError> for ClientFailure {
    fn from(error: DataFusionError) -> Self {
        let message = Failure::from(&error).message;
        let state = match error.find_root() {
            DataFusionError::SQL(..) => "42601",
            DataFusionError::External(cause) if cause.is::<Denied>() => "42501",
            DataFusionError::Plan(text)
                if text.starts_with("table '") && text.contains("not found") =>
            {
                "42P01"
            }
            DataFusionError::Plan(_) => "42000",
            DataFusionError::SchemaError(..) => "42703",
            DataFusionError::NotImplemented(_) => NOT_SUPPORTED,
            DataFusionError::ResourcesExhausted(_) => "53200",
            DataFusionError::ArrowError(cause, _)
                if matches!(**cause, ArrowError::DivideByZero) =>
            {
                "22012"
            }
            DataFusionError::ArrowError(..) | DataFusionError::Execution(_) => "22000",
            DataFusionError::ObjectStore(_) | DataFusionError::IoError(_) => "58030",
            _ => "XX000",
        };
        Self::Refused { state, message }
    }
}
