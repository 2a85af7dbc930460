//! What goes to standard error while a statement runs: warnings, and on a terminal its progress.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use datafusion_paimon::{Activity, PaimonSession, SyncHandle, SyncProgress};
use indicatif::{HumanCount, MultiProgress, ProgressBar};
use log::{LevelFilter, Log, Metadata, Record};
use tokio::task::JoinHandle;

/// A statement that is quicker than this shows nothing.
const PATIENCE: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);

/// It draws nothing unless standard error is a terminal.
static SCREEN: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

struct Logger;

/// `PAIMON_LOG` may name a level other than `warn`.
pub fn install_logger() {
    let level = std::env::var("PAIMON_LOG").ok().and_then(|level| level.parse().ok());
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(level.unwrap_or(LevelFilter::Warn));
    }
}

impl Log for Logger {
    /// Other crates might log a connection's secrets. Ballista's servers are given none.
    fn enabled(&self, metadata: &Metadata) -> bool {
        ["datafusion_paimon", "paimon_cli", "ballista_scheduler", "ballista_executor"]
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
            SCREEN.suspend(|| eprintln!("{label}: {}", record.args()));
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
    pub fn show(session: &PaimonSession, sync: &SyncHandle) -> Option<Self> {
        if SCREEN.is_hidden() {
            return None;
        }
        let (line, start) = (SCREEN.add(ProgressBar::new_spinner()), Instant::now());
        let (shown, session, sync) = (line.clone(), session.clone(), sync.clone());
        let before = session.activity();
        let ticker = tokio::spawn(async move {
            tokio::time::sleep(PATIENCE).await;
            while !shown.is_finished() {
                let state = match sync.progress() {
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
