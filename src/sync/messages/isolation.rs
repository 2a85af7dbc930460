//! A target of a whole database that cannot take a message stops alone, and keeps its position.
//!
//! A later run reads again from that position, and so does a stream after a pause. A table whose
//! target could not be created has no position. The other targets then store an empty selector,
//! which makes the next attempt read from the start.

use std::collections::BTreeMap;
use std::time::Instant;

use datafusion::common::{DataFusionError, Result};

use super::MessageDriver;
use crate::sync::explain;
use crate::sync::run::{LONGEST_RETRY_PAUSE, backoff, concerns_all_targets};
use crate::sync::targets::Target;

/// Added to a target's failures, so that its backoff starts with a longer pause.
const FIRST_PAUSE: u32 = 4;

/// The targets that have stopped, and when they are tried again.
#[derive(Default)]
pub struct StoppedTargets {
    failures: BTreeMap<String, u32>,
    /// The stopped targets, each with whether it has a position.
    waiting: BTreeMap<String, bool>,
    until: Option<Instant>,
}

impl StoppedTargets {
    pub fn has(&self, target: &str) -> bool {
        self.waiting.contains_key(target)
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn lacks_a_position(&self) -> bool {
        self.waiting.values().any(|has_position| !has_position)
    }

    pub fn is_due(&self) -> bool {
        self.until.is_some_and(|until| until <= Instant::now())
    }

    /// Lets all stopped targets try again if their pause is over, and tells whether it is.
    pub fn release(&mut self) -> bool {
        let is_due = self.is_due();
        if is_due {
            (self.waiting, self.until) = Default::default();
        }
        is_due
    }

    /// Records a stop, and tells whether the target had stopped before.
    fn add(&mut self, target: &str, has_position: bool) -> bool {
        let failures = self.failures.entry(target.to_owned()).or_default();
        *failures += 1;
        let until = Instant::now() + backoff(*failures + FIRST_PAUSE, LONGEST_RETRY_PAUSE);
        self.until = Some(self.until.map_or(until, |earlier| earlier.min(until)));
        self.waiting.insert(target.to_owned(), has_position);
        *failures > 1
    }
}

impl MessageDriver<'_> {
    /// Stops one target, or returns the error if it concerns the whole statement. `file` is the
    /// file that was being read.
    pub(super) async fn stop(
        &mut self,
        name: &str,
        error: DataFusionError,
        file: Option<&str>,
    ) -> Result<()> {
        if !self.plan.is_whole_database || concerns_all_targets(&error) {
            return Err(error);
        }
        let mut intake = self.intakes.remove(name);
        if let Some(target) = intake.as_mut().map(|intake| &mut intake.target) {
            // A commit that fails drops its rows, and the next may then succeed without them.
            for is_last in [false, true] {
                let unread = self.note_unread_file(target, file);
                match (target.commit_earlier().await, unread) {
                    (Ok(()), _) => break,
                    (Err(also), _) if concerns_all_targets(&also) => return Err(also),
                    (Err(also), Some(unread)) if is_last => {
                        return Err(also.context(format!(
                            "{} cannot record that it has yet to read {unread}, so no table goes on: \
                             keep that file and the later ones, and mend the table or leave it out \
                             with EXCLUDING TABLE",
                            self.plan.name_of(name)
                        )));
                    }
                    // The stored position still matches the stored rows, so the dropped rows are
                    // read again later.
                    (Err(also), _) => log::warn!("{}", explain(&also)),
                }
            }
            target.retire().await;
            self.run.report.line(name).tally = target.tally;
        }
        let reason = explain(&error);
        if self.run.report.set_state(name, "stopped", Some(reason.clone()), true)
            && self.run.control.streaming
        {
            log::warn!("{} is stopped: {reason}", self.plan.name_of(name));
        }
        self.run.report.line(name).errors += 1;
        // A target that stops again was being retried from its old position. Reconnecting spares
        // the others the wait while messages that they have are read again.
        self.starts_again |= self.memory.stops.add(name, intake.is_some());
        self.record_selector();
        Ok(())
    }

    /// Records the first file that a stopped target has not finished, since the user may remove
    /// files that the other targets are done with. Returns that file, unless one is recorded
    /// already.
    fn note_unread_file(&self, target: &mut Target, being_read: Option<&str>) -> Option<String> {
        if self.plan.source.kind() != "files" || target.reached.history.stopped_in.is_some() {
            return None;
        }
        let read = self.memory.reached.iter().flat_map(|position| &position.0);
        let unread = read.filter(|(file, end)| target.reached.position.get(file) < **end);
        let first = unread.map(|(file, _)| &**file).min_by(|a, b| natord::compare(a, b));
        let file = first.or(being_read)?.to_owned();
        target.reached.history.stopped_in = Some(file.clone());
        target.touch();
        Some(file)
    }
}
