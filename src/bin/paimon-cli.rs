//! The shell as a program. The Python package runs the same shell from its extension module.

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    datafusion_paimon::cli::run(std::env::args_os()).into()
}
