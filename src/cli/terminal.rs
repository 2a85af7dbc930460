//! What goes to standard error while a statement runs: warnings, and on a terminal its progress.

use std::io::Write;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, MultiProgress, ProgressBar};
use log::{LevelFilter, Log, Metadata, Record};
use tokio::task::JoinHandle;

use crate::session::PaimonSession;
use crate::sync::SyncProgress;
use crate::write::activity::Activity;

/// A statement that is quicker than this shows nothing.
const PROGRESS_DELAY: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);

/// Keeps log lines and the progress line apart. It draws progress only if standard error is a
/// terminal.
static SCREEN: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

struct Logger {
    has_times: bool,
}

/// `PAIMON_LOG` may name a level other than `warn`. Lines start with the time if it does, or if the
/// process is a service.
pub fn install_logger(is_service: bool) {
    let level = std::env::var("PAIMON_LOG").ok().and_then(|level| level.parse().ok());
    if log::set_logger(Box::leak(Box::new(Logger { has_times: is_service || level.is_some() })))
        .is_ok()
    {
        log::set_max_level(level.unwrap_or(LevelFilter::Warn));
    }
}

impl Log for Logger {
    /// Only these crates are logged, since others might print a connection's secrets. Ballista's
    /// servers are given no secrets.
    fn enabled(&self, metadata: &Metadata) -> bool {
        ["datafusion_paimon", "ballista_scheduler", "ballista_executor"]
            .iter()
            .any(|ours| metadata.target().starts_with(ours))
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            let label = if record.level() == log::Level::Warn {
                "Warning"
            } else {
                record.level().as_str()
            };
            let time = self.has_times.then(|| chrono::Utc::now().format("%FT%T%.3fZ ").to_string());
            let line = format!("{}{label}: {}\n", time.unwrap_or_default(), record.args());
            // `eprintln!` would panic once the reader of the log has gone.
            _ = SCREEN.suspend(|| std::io::stderr().write_all(line.as_bytes()));
        }
    }

    fn flush(&self) {}
}

/// A line that shows a statement's progress until it is dropped.
pub struct Progress {
    line: ProgressBar,
    ticker: JoinHandle<()>,
}

impl Progress {
    pub fn show(
        session: &PaimonSession,
        sync: impl Fn() -> Option<SyncProgress> + Send + 'static,
    ) -> Option<Self> {
        if SCREEN.is_hidden() {
            return None;
        }
        let (line, start) = (SCREEN.add(ProgressBar::new_spinner()), Instant::now());
        let (shown, session) = (line.clone(), session.clone());
        let before = session.activity();
        let ticker = tokio::spawn(async move {
            tokio::time::sleep(PROGRESS_DELAY).await;
            while !shown.is_finished() {
                let state = match sync() {
                    Some(progress) => describe_sync(progress),
                    None => describe_rows(before, session.activity()),
                };
                shown.set_message(format!("{} s, {state}", start.elapsed().as_secs()));
                shown.tick();
                tokio::time::sleep(TICK).await;
            }
        });
        Some(Self { line, ticker })
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.ticker.abort();
        self.line.finish_and_clear();
        SCREEN.remove(&self.line);
    }
}

fn describe_rows(before: Activity, now: Activity) -> String {
    let counts = [
        (now.rows_written - before.rows_written, "written"),
        (now.rows_compacted - before.rows_compacted, "compacted"),
    ];
    let done = counts.into_iter().filter(|(rows, _)| *rows > 0);
    let done = done.map(|(rows, verb)| format!("{} rows {verb}, ", HumanCount(rows)));
    done.collect::<String>() + "Ctrl-C cancels"
}

fn describe_sync(progress: SyncProgress) -> String {
    let stage = match (progress.copying, progress.lag) {
        (Some(table), _) => format!("copying {table}, "),
        (None, Some(lag)) => format!("{} s behind, ", lag.as_secs()),
        (None, None) => String::new(),
    };
    format!(
        "{stage}{} changes, {} committed, Ctrl-C commits and stops",
        HumanCount(progress.changes),
        HumanCount(progress.committed)
    )
}
