//! Merges runs whose values travel with their keys: to fold them, to yield them in key order, or
//! to decode the keys only once.

use std::sync::Arc;

use datafusion::common::{DataFusionError, Result};
use futures::{StreamExt, TryStreamExt, stream};

use super::key_range::KeyRange;
use super::matcher::VersionFolder;
use super::reading::{Batch, Batches, Reading, place};
use super::runs::Runs;
use super::tasks::ScanTask;
use super::unordered::UnorderedMerge;

pub async fn read(reading: Arc<Reading>, task: &ScanTask) -> Result<Batches> {
    let section = &reading.scan.sections[task.section];
    let runs = KeyRange::of(&reading, task).await?.runs();
    if !reading.scan.is_ordered() {
        let merge = UnorderedMerge::new(Arc::clone(&reading), section, runs)?;
        let steps = stream::try_unfold(merge, UnorderedMerge::next);
        let steps = steps.map_ok(|batches| stream::iter(batches).map(Ok::<_, DataFusionError>));
        return Ok(steps.try_flatten().boxed());
    }
    let mut folder = VersionFolder::new(&reading.scan, section)?;
    let outputs = place(&mut folder.matcher.columns, reading.columns.iter().copied());
    let runs = Runs::new(&reading, runs, &folder.matcher.columns, reading.budget);
    let merge = OrderedMerge { reading, runs, folder, outputs };
    Ok(stream::try_unfold(merge, OrderedMerge::next).boxed())
}

struct OrderedMerge {
    reading: Arc<Reading>,
    runs: Runs,
    folder: VersionFolder,
    /// The positions of [`Reading::columns`] among those of a source.
    outputs: Vec<usize>,
}

impl OrderedMerge {
    async fn next(mut self) -> Result<Option<(Batch, Self)>> {
        let Some(sources) = self.runs.next().await? else { return Ok(None) };
        let Self { reading, folder, outputs, .. } = &self;
        let batch = match sources.as_slice() {
            [source] => source.batch.project(outputs).filter(&folder.matcher.alone(source))?,
            _ => folder.fold(&sources, &folder.matcher.order(&sources)?, outputs)?.0,
        };
        let stored: usize = sources.iter().map(|source| source.batch.rows).sum();
        reading.metrics.rows_dropped.add(stored - batch.rows);
        Ok(Some((reading.finish(batch)?, self)))
    }
}
