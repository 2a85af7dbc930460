//! The extension module under the Python package, which holds all that users see.
//!
//! [`session`] runs statements and [`table`] writes and follows a table. Their work runs on the
//! threads of [`runtime`], which frees the GIL meanwhile and watches for Ctrl-C. Rows cross in both
//! directions by [`capsule`], and results wait in [`rows`]. [`errors`] and [`logging`] turn what
//! goes wrong into exceptions and log records. [`catalog`] lends a catalog to another copy of
//! DataFusion.

mod capsule;
mod catalog;
mod errors;
mod logging;
mod rows;
mod runtime;
mod session;
mod table;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule(name = "_native")]
mod native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::rows::{Batches, Stream};
    #[pymodule_export]
    use crate::session::{Session, SyncHandle};
    #[pymodule_export]
    use crate::table::{Changes, Table};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    #[pymodule_export]
    const DATAFUSION_VERSION: &str = datafusion::DATAFUSION_VERSION;

    #[pyfunction]
    fn run_shell(py: Python, command_line: Vec<OsString>) -> u8 {
        py.detach(|| datafusion_paimon::cli::run(command_line))
    }
}
