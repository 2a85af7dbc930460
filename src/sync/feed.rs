//! Runs a source on a task of its own, so that it decodes one chunk while the last is written.

use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use futures::future::BoxFuture;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::source::Sink;
use crate::source::change::Chunk;
use crate::task::join;

const CHUNKS_AHEAD: usize = 1;

/// The source, and how its work ended: `None` if it was cut short.
pub type FeedEnd<S> = (S, Result<Option<()>>);

/// The task that runs a source, and the channel of its chunks.
pub struct Feed<S> {
    chunks: mpsc::Receiver<Chunk>,
    stop: CancellationToken,
    task: SpawnedTask<Result<FeedEnd<S>>>,
}

impl<S: Send + 'static> Feed<S> {
    pub fn start(
        mut source: S,
        stop: &CancellationToken,
        set_up: impl FnOnce(Sink) -> Sink,
        work: impl for<'a> FnOnce(&'a mut S, &'a mut Sink) -> BoxFuture<'a, Result<()>> + Send + 'static,
    ) -> Self {
        let (sender, chunks) = mpsc::channel(CHUNKS_AHEAD);
        let (mut sink, stop) = (set_up(Sink::new(sender)), stop.child_token());
        let cancelled = stop.clone();
        let task = SpawnedTask::spawn(async move {
            let work = async {
                let ended = work(&mut source, &mut sink).await;
                // Flushed even after an error, because the transactions before it are to be
                // committed.
                sink.flush().await.and(ended)
            };
            let ended = cancelled.run_until_cancelled(work).await.transpose();
            Ok((source, ended))
        });
        Self { chunks, stop, task }
    }

    /// `None` once the work is over, or the run is stopped.
    pub async fn next(&mut self) -> Option<Chunk> {
        self.stop.run_until_cancelled(self.chunks.recv()).await.flatten()
    }

    pub async fn end(self) -> Result<FeedEnd<S>> {
        // While chunks are left unread, the driver has not reached the end of the source's work.
        let is_cut_short =
            self.stop.is_cancelled() || !self.chunks.is_closed() || !self.chunks.is_empty();
        self.stop.cancel();
        let (source, ended) = join(self.task).await?;
        Ok((source, if is_cut_short { Ok(None) } else { ended }))
    }
}
