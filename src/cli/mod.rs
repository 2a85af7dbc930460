//! A SQL shell for Paimon tables: datafusion-cli's flags and printing around a `PaimonSession`.
//!
//! Say the user types `SELECT 1;`.
//!
//! 1. [`args`] has made the session's context. [`cluster`] and [`service`] hold the flags that
//!    start a server instead.
//! 2. [`editor`] reads the entry, with [`completion`] on Tab. [`script`] cuts it, or a file or a
//!    pipe, into statements.
//! 3. [`shell`] runs each statement, while [`interrupts`] waits for Ctrl-C and [`terminal`] shows
//!    the progress.
//! 4. [`mod@print`] writes the rows, or [`failure`] words the error.

mod args;
mod cluster;
mod completion;
mod editor;
mod failure;
mod help;
mod interrupts;
mod print;
mod remote;
mod script;
mod service;
mod shell;
mod terminal;

use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use clap::Parser;
use datafusion::common::DataFusionError;
use tokio::runtime::{Builder, Runtime};

use args::Args;
use failure::{ShellResult, Stop};
pub use remote::register_stores;
use shell::Shell;

/// Worker threads get as much stack as the main thread has.
const STACK_BYTES: usize = 8 << 20;

/// Runs the shell with a command line, whose first word is the program, and gives its exit status.
pub fn run(command_line: impl IntoIterator<Item = OsString>) -> u8 {
    let args = Args::parse_from(command_line);
    terminal::install_logger(args.is_service());
    let outcome = Builder::new_multi_thread()
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()
        .map_err(Stop::from)
        .and_then(|runtime| {
            run_on(&args, &runtime)
                .inspect_err(|stop| interrupts::let_cleanup_finish(&runtime, stop))
        });
    // Only a Rust program flushes this when it ends, and the caller may be Python.
    _ = std::io::stdout().flush();
    outcome.map_or_else(Stop::report, |()| 0)
}

fn run_on(args: &Args, runtime: &Runtime) -> ShellResult {
    args.cluster.check()?;
    #[cfg(feature = "ballista")]
    if args.cluster.serve == Some(cluster::ServerRole::Scheduler) {
        return runtime.block_on(args.cluster.serve_as_scheduler());
    }
    #[cfg(feature = "sqllogictest")]
    if !args.slt.is_empty() {
        return runtime.block_on(run_suites(&args.slt));
    }
    if let Some(folder) = &args.data_path {
        let cannot_enter = |error| {
            DataFusionError::from(error).context(format!("cannot enter {}", folder.display()))
        };
        std::env::set_current_dir(folder).map_err(cannot_enter)?;
    }
    let listeners = runtime.block_on(service::Listeners::bind(args))?;
    let mut shell = Shell::new(args, runtime.handle().clone())?;
    #[cfg(feature = "ballista")]
    runtime.block_on(args.cluster.connect(&shell.session))?;
    let outcome = run_scripts(args, &mut shell).and_then(|()| match args.cluster.serve {
        #[cfg(feature = "ballista")]
        Some(cluster::ServerRole::Executor) => {
            // Ballista handles the first signal itself by letting its tasks end, so the shell must
            // not exit on it.
            let serve = args.cluster.serve_as_executor(&shell.session);
            shell.interrupts.during(|_| runtime.block_on(serve))
        }
        _ if args.is_service() && !shell.interrupted => listeners.serve(&shell),
        _ if !args.reads_standard_input() => Ok(()),
        _ if std::io::stdin().is_terminal() => {
            shell.is_interactive = true;
            editor::run_prompt(&mut shell)
        }
        _ => script::run_lines(&mut shell, std::io::stdin().lock(), "standard input"),
    });
    let waits = outcome.is_ok()
        && !shell.interrupted
        && !shell.is_interactive
        && args.cluster.serve.is_none()
        && !args.is_service();
    let of_jobs = shell.finish_jobs(waits);
    match outcome {
        Ok(()) | Err(Stop::Quit) => of_jobs,
        Err(stop) => {
            of_jobs.err().map(Stop::report);
            Err(stop)
        }
    }
}

fn run_scripts(args: &Args, shell: &mut Shell) -> ShellResult {
    let own_rc =
        home_file(".paimonrc").filter(|path| args.reads_standard_input() && path.is_file());
    for path in
        args.rc.clone().unwrap_or_else(|| own_rc.into_iter().collect()).iter().chain(&args.file)
    {
        script::run_file(shell, path)?;
    }
    args.command.iter().try_for_each(|text| script::run_text(shell, text))
}

fn home_file(name: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(name))
}

#[cfg(feature = "sqllogictest")]
async fn run_suites(paths: &[PathBuf]) -> ShellResult {
    let mut failed = 0;
    for path in paths {
        let failures =
            crate::slt::run_file(path).await.unwrap_or_else(|error| vec![error.to_string()]);
        failures.iter().for_each(|failure| println!("{failure}"));
        match failures.len() {
            0 => println!("{}: ok", path.display()),
            count => println!("{}: {count} FAILED", path.display()),
        }
        failed += usize::from(!failures.is_empty());
    }
    if failed == 0 {
        Ok(())
    } else {
        Err(Stop::Failed(format!("{failed} of {} files failed", paths.len())))
    }
}
