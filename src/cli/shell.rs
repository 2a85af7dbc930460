//! Runs one statement or backslash command, and prints what comes of it.

use std::io::Write;
use std::path::Path;
use std::pin::pin;
use std::time::Instant;

use datafusion::physical_plan::memory::MemoryStream;
use datafusion_cli::command::{Command, OutputFormat};
use datafusion_cli::exec::exec_from_commands;
use datafusion_cli::functions::Function;
use datafusion_cli::print_options::{MaxRows, PrintOptions};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::args::Args;
use super::failure::{ShellResult, Stop};
use super::interrupts::{Interrupts, stop_jobs};
use super::print::print;
use super::terminal::Progress;
use super::{help, remote, script};
use crate::provider::catalog::PaimonCatalog;
use crate::session::PaimonSession;
use crate::sql::{Jobs, SyncHandle};

const MAX_INCLUDE_DEPTH: usize = 16;

pub struct Shell {
    pub session: PaimonSession,
    pub printing: PrintOptions,
    pub runtime: Handle,
    /// Whether the last statement was interrupted. A stopped sync returns normally, but the rest of
    /// its script must not run.
    pub interrupted: bool,
    pub interrupts: Interrupts,
    /// At a terminal a streaming statement stays in the foreground. In a script it becomes a job.
    pub is_interactive: bool,
    jobs: Jobs,
    include_depth: usize,
}

impl Shell {
    pub fn new(args: &Args, runtime: Handle) -> Result<Self, Stop> {
        let printing = args.print_options();
        let session = PaimonSession::with_catalog(
            args.context(&printing)?,
            PaimonCatalog::open(&args.warehouse)?,
        );
        let jobs = if args.is_service() { Jobs::persevering() } else { Jobs::new() };
        let interrupts = Interrupts::listen(&runtime, &jobs)?;
        let (interrupted, is_interactive, include_depth) = Default::default();
        Ok(Self {
            session,
            printing,
            runtime,
            interrupted,
            interrupts,
            is_interactive,
            jobs,
            include_depth,
        })
    }

    /// Stops the jobs, at once unless it `waits` for an interrupt, and prints their results.
    pub fn finish_jobs(&self, waits: bool) -> ShellResult {
        let start = Instant::now();
        let ended = self.interrupts.during(|interrupt| {
            self.runtime.block_on(async {
                let jobs = self.jobs.clone();
                let _progress = (!self.printing.quiet)
                    .then(|| Progress::show(&self.session, move || jobs.progress()));
                if waits && let Some(ended) = interrupt.run_until_cancelled(self.jobs.wait()).await
                {
                    return ended;
                }
                stop_jobs(&self.jobs).await
            })
        });
        let (spelling, mut failures) =
            (self.session.context().copied_config().options().format.clone(), Vec::new());
        for outcome in ended {
            match outcome.map_err(Stop::from) {
                Ok(report) => {
                    let rows = MemoryStream::try_new(vec![report.clone()], report.schema(), None)?;
                    self.runtime.block_on(print(
                        Box::pin(rows),
                        self.printing.clone(),
                        &spelling,
                        start,
                        None,
                    ))?;
                }
                Err(stop) => failures.push(stop),
            }
        }
        let last = failures.pop();
        failures.into_iter().for_each(|stop| _ = stop.report());
        last.map_or(Ok(()), Err)
    }

    pub fn statement(&mut self, text: &str) -> ShellResult {
        if self.interrupted {
            return Err(Stop::Cancelled);
        }
        let (outcome, interrupted) = self.interrupts.during(|interrupt| {
            (self.runtime.block_on(self.run_until(text, interrupt)), interrupt.is_cancelled())
        });
        self.interrupted = interrupted;
        outcome
    }

    /// Runs a statement until an interrupt, which asks a sync to commit and return, and drops any
    /// other statement.
    async fn run_until(&self, text: &str, interrupt: &CancellationToken) -> ShellResult {
        let sync = if self.is_interactive { SyncHandle::new() } else { self.jobs.handle() };
        let mut work = pin!(self.run(text, &sync));
        if let Some(outcome) = interrupt.run_until_cancelled(&mut work).await {
            return outcome;
        }
        if sync.progress().is_none() {
            return Err(Stop::Cancelled);
        }
        log::warn!("stopping the sync: run the statement again to go on from here");
        sync.stop();
        work.await
    }

    async fn run(&self, text: &str, sync: &SyncHandle) -> ShellResult {
        let (start, context) = (Instant::now(), self.session.context());
        if remote::is_for_datafusion_cli(text) {
            return Ok(exec_from_commands(context, vec![text.to_owned()], &self.printing).await?);
        }
        remote::register_stores(context, text).await?;
        let watched = sync.clone();
        let show = || Progress::show(&self.session, move || watched.progress());
        let progress = (!self.printing.quiet).then(show).flatten();
        let rows = self.session.stream_with(text, sync).await?;
        let mut printing = self.printing.clone();
        let verb = text.split(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
        if ["SHOW", "DESCRIBE", "DESC", "EXPLAIN"]
            .iter()
            .any(|listing| verb.eq_ignore_ascii_case(listing))
        {
            printing.maxrows = MaxRows::Unlimited;
        }
        let spelling = context.state_ref().read().config_options().format.clone();
        print(rows, printing, &spelling, start, progress).await
    }

    /// `line` starts with a backslash.
    pub fn command(&mut self, line: &str) -> ShellResult {
        let line = line.trim().trim_end_matches(';');
        let unknown = || Stop::Failed(format!("{line} is not a command: \\? lists them"));
        let spaced = match line[1..].split_once(char::is_whitespace) {
            Some((name, argument)) => format!("{name} {}", argument.trim()),
            None => line[1..].to_owned(),
        };
        match spaced.parse().map_err(|()| unknown())? {
            Command::Quit => Err(Stop::Quit),
            Command::Help => say(help::COMMANDS),
            Command::ListFunctions => say(&help::list_functions(&self.session.context().state())),
            Command::SearchFunctions(name) => self.explain(&name),
            Command::ListTables => self.statement("SHOW TABLES"),
            Command::DescribeTableStmt(name) => self.statement(&format!("DESCRIBE {name}")),
            Command::Include(Some(path)) => self.include(Path::new(&path)),
            Command::OutputFormat(None) => {
                say(&format!("Output format is {:?}.", self.printing.format))
            }
            Command::OutputFormat(Some(setting)) => Ok(setting
                .parse::<OutputFormat>()
                .map_err(|()| unknown())?
                .execute(&mut self.printing)?),
            other => Ok(self
                .runtime
                .block_on(other.execute(self.session.context(), &mut self.printing))?),
        }
    }

    /// Prints the help of a function, or of one of the few statements that datafusion-cli
    /// documents.
    fn explain(&self, name: &str) -> ShellResult {
        if let Some(text) = help::explain_function(&self.session.context().state(), name) {
            return say(&text);
        }
        let unknown = |()| Stop::Failed(format!("{name} is not a function: \\h lists them"));
        say(name.parse::<Function>().map_err(unknown)?.function_details()?)
    }

    fn include(&mut self, path: &Path) -> ShellResult {
        if self.include_depth == MAX_INCLUDE_DEPTH {
            return Err(Stop::Failed(format!(
                "scripts include each other more than {MAX_INCLUDE_DEPTH} deep"
            )));
        }
        self.include_depth += 1;
        let outcome = script::run_file(self, path);
        self.include_depth -= 1;
        outcome
    }
}

/// Prints a line. `println!` would panic on a closed pipe.
fn say(text: &str) -> ShellResult {
    Ok(writeln!(std::io::stdout(), "{text}")?)
}
