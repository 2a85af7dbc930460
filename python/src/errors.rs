//! The crate's errors as the exceptions of `errors.py`.

use datafusion::common::DataFusionError;
use datafusion_paimon::{Failure, FailureKind};
use pyo3::prelude::*;

pub fn exception(error: impl Into<DataFusionError>) -> PyErr {
    let failure = Failure::from(&error.into());
    let class = match failure.kind {
        FailureKind::Syntax => "ParseError",
        FailureKind::Invalid => "InvalidRequestError",
        FailureKind::Unsupported => "UnsupportedError",
        FailureKind::Data => "DataError",
        FailureKind::Conflict => "ConflictError",
        FailureKind::UnknownOutcome => "UnknownOutcomeError",
        FailureKind::Io => "IoError",
        FailureKind::Resources => "ResourceError",
        _ => "Error",
    };
    raise(class, &failure.message)
}

pub fn raise(class: &str, message: &str) -> PyErr {
    Python::attach(|py| {
        let class = py.import("datafusion_paimon.errors").and_then(|errors| errors.getattr(class));
        class.and_then(|class| class.call1((message,))).map_or_else(|it| it, PyErr::from_value)
    })
}
