//! Runs a source on a task of its own, so that it decodes one chunk while the last is written.

use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use tokio::sync::mpsc;
use tokio::task::coop::unconstrained;
use tokio_util::sync::CancellationToken;

use super::Job;
use crate::source::change::Chunk;
use crate::source::{Ended, Resume, Sink, Source, SourceName};
use crate::task::join;

const LOG_CHUNKS_AHEAD: usize = 1;
const COPY_CHUNKS_AHEAD: usize = 4;

pub enum Step {
    Copy(SourceName),
    Follow(Resume),
}

/// The source, and how its step ended: `None` if it was cut short.
type Outcome = (Box<dyn Source>, Result<Option<Ended>>);

pub struct Feed {
    chunks: mpsc::Receiver<Chunk>,
    stop: CancellationToken,
    task: SpawnedTask<Result<Outcome>>,
}

impl Feed {
    /// `None` once the step is over, or the run is stopped.
    pub async fn next(&mut self) -> Option<Chunk> {
        self.stop.run_until_cancelled(self.chunks.recv()).await.flatten()
    }

    pub async fn end(self) -> Result<Outcome> {
        // Chunks that were never taken mean that the step's end was not reached either.
        let is_cut_short =
            self.stop.is_cancelled() || !self.chunks.is_closed() || !self.chunks.is_empty();
        self.stop.cancel();
        let (source, ended) = join(self.task).await?;
        Ok((source, if is_cut_short { Ok(None) } else { ended }))
    }
}

impl Job {
    pub(super) fn feed(&self, mut source: Box<dyn Source>, step: Step) -> Feed {
        let is_copy = matches!(step, Step::Copy(_));
        let (sender, chunks) =
            mpsc::channel(if is_copy { COPY_CHUNKS_AHEAD } else { LOG_CHUNKS_AHEAD });
        let sink = Sink::new(sender, self.acknowledged.subscribe());
        let mut sink = if is_copy { sink.for_copy() } else { sink };
        let stop = self.control.stop.child_token();
        let cancelled = stop.clone();
        let task = SpawnedTask::spawn(async move {
            let work = async {
                let ended = match step {
                    Step::Copy(table) => {
                        // A copy goes at its reader's pace, which must not queue behind encoders.
                        // It still yields when the chunks ahead are not taken.
                        let copy = unconstrained(source.copy(&table, &mut sink));
                        copy.await.map(|()| Ended::CaughtUp)
                    }
                    Step::Follow(resume) => source.follow(resume, &mut sink).await,
                };
                // Also after an error, because the transactions before it are to be committed.
                sink.flush().await.and(ended)
            };
            let ended = cancelled.run_until_cancelled(work).await.transpose();
            Ok((source, ended))
        });
        Feed { chunks, stop, task }
    }

    /// Follows the log and commits what it gave. With `until_idle`, only until it has no more.
    pub(super) async fn follow(
        &mut self,
        source: Box<dyn Source>,
        resume: Resume,
        until_idle: bool,
    ) -> Result<(Box<dyn Source>, Option<Ended>)> {
        let mut feed = self.feed(source, Step::Follow(resume));
        let applied = self.drain(&mut feed, until_idle).await;
        let outcome =
            feed.end().await.and_then(|(source, ended)| Ok((source, applied.and(ended)?)));
        self.settle(outcome).await
    }

    async fn drain(&mut self, feed: &mut Feed, until_idle: bool) -> Result<()> {
        loop {
            let next = match self.next_commit() {
                Some(due) => tokio::time::timeout_at(due.into(), feed.next()).await,
                None => Ok(feed.next().await),
            };
            match next {
                Ok(Some(chunk)) if chunk.idle && until_idle => return self.apply(&chunk).await,
                Ok(Some(chunk)) => self.apply(&chunk).await?,
                Ok(None) => return Ok(()),
                Err(_) => self.commit(false).await?,
            }
        }
    }
}
