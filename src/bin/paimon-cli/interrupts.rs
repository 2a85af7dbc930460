//! Ctrl-C and SIGTERM. The first stops the running statement in good order; a second, or one
//! between statements, ends the process.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::{Handle, Runtime};
use tokio_util::sync::CancellationToken;

use crate::failure::{INTERRUPTED, Stop};

pub struct Interrupts {
    running: Arc<Mutex<Option<CancellationToken>>>,
}

impl Interrupts {
    pub fn listen(runtime: &Handle) -> std::io::Result<Self> {
        let running = Arc::new(Mutex::new(None::<CancellationToken>));
        let _entered = runtime.enter();
        for mut signal in signals()? {
            let running = Arc::clone(&running);
            runtime.spawn(async move {
                while signal.recv().await.is_some() {
                    match running.lock().take() {
                        Some(statement) => statement.cancel(),
                        None => std::process::exit(INTERRUPTED.into()),
                    }
                }
            });
        }
        Ok(Self { running })
    }

    /// Runs one statement, with the token that an interrupt cancels.
    pub fn during<T>(&self, statement: impl FnOnce(&CancellationToken) -> T) -> T {
        let token = CancellationToken::new();
        *self.running.lock() = Some(token.clone());
        let outcome = statement(&token);
        *self.running.lock() = None;
        outcome
    }
}

#[cfg(unix)]
fn signals() -> std::io::Result<[tokio::signal::unix::Signal; SIGNALS]> {
    use tokio::signal::unix::{SignalKind, signal};
    Ok([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?])
}

#[cfg(windows)]
fn signals() -> std::io::Result<[tokio::signal::windows::CtrlC; SIGNALS]> {
    Ok([tokio::signal::windows::ctrl_c()?])
}

const SIGNALS: usize = if cfg!(unix) { 2 } else { 1 };

/// A write that is dropped removes its files in the background, which an exit would cut short.
/// The wait is limited, since an idle connection to a store is a task too.
pub fn let_cleanup_finish(runtime: &Runtime, stop: &Stop) {
    let limit = match stop {
        Stop::Cancelled => Duration::from_secs(10),
        Stop::Failed(_) => Duration::from_secs(3),
        _ => return,
    };
    let start = Instant::now();
    while runtime.metrics().num_alive_tasks() > SIGNALS && start.elapsed() < limit {
        std::thread::sleep(Duration::from_millis(2));
    }
}
