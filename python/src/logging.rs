//! Passes the crate's warnings to Python's `logging`.
//!
//! They wait in a queue for a Python thread to fetch them, so that no worker needs the GIL.

use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;
use pyo3::prelude::*;

/// Nobody fetches warnings while only another DataFusion reads a catalog.
const MOST_WAITING: usize = 10_000;

static WAITING: Queue = Queue(Mutex::new(Vec::new()));

struct Queue(Mutex<Vec<(Level, String)>>);

pub fn install() {
    if log::set_logger(&WAITING).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}

pub fn forward(py: Python) -> PyResult<()> {
    let records = std::mem::take(&mut *WAITING.0.lock());
    for (level, message) in records {
        let method = match level {
            Level::Error => "error",
            Level::Warn => "warning",
            _ => "info",
        };
        let logger = py.import("logging")?.call_method1("getLogger", ("datafusion_paimon",))?;
        logger.call_method1(method, (message,))?;
    }
    Ok(())
}

impl Log for Queue {
    /// Other crates might print a connection's secrets.
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("datafusion_paimon")
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) && self.0.lock().len() < MOST_WAITING {
            let message = record.args().to_string();
            self.0.lock().push((record.level(), message));
        }
    }

    fn flush(&self) {}
}
