//! Merges by keys alone, into a mask for each row group, and keeps the masks for the next query.
//!
//! A masked row group reads like one with a deletion vector: each value is touched once, value
//! filters may prune, and a count is a popcount.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use futures::stream;
use itertools::Itertools;
use object_store::path::Path;

use super::group::OpenGroup;
use super::key_range::KeyRange;
use super::matcher::Matcher;
use super::pieces::{self, Piece};
use super::reading::{Batches, Reading};
use super::runs::{MaskBuilders, Runs};
use super::scan::Scan;
use super::strategy::is_string;
use super::tasks::ScanTask;
use super::uncontested;
use crate::cache::Cached;
use crate::datafile::read::{Budget, Selection};
use crate::table::split::DeletionFile;

/// Numbers are narrow, and each step of a merge has a fixed cost.
const KEY_BATCH_FACTOR: usize = 2;

/// The surviving rows of a task, by the place of their group in its section.
#[derive(Default)]
struct Masks(Vec<(usize, Selection)>);

impl Cached for Masks {
    type Key = MaskKey;
    const MAX_BYTES: usize = 128 << 20;
}

/// All that masks depend on: the rows that the matcher was given, and the matcher itself.
#[derive(PartialEq, Eq, Hash)]
struct MaskKey {
    store: ObjectStoreUrl,
    files: Vec<(Path, i32, Option<DeletionFile>)>,
    rows: Range<usize>,
    matcher: Matcher,
    /// Otherwise the masks are not listed in key order.
    is_ordered: bool,
}

impl MaskKey {
    fn new(scan: &Scan, task: &ScanTask) -> Option<Self> {
        let section = &scan.sections[task.section];
        let files = section.groups().map(|group| {
            let (path, files) = (group.members[0].file.path.clone(), &group.files);
            files.only_rows.is_none().then(|| (path, files.level(), files.deletion.clone()))
        });
        Some(Self {
            store: scan.table.store_url().clone(),
            files: files.collect::<Option<_>>()?,
            rows: task.rows.clone(),
            matcher: Matcher::new(scan, section).ok()?,
            is_ordered: scan.is_ordered(),
        })
    }

    fn memory_size(&self) -> usize {
        size_of::<Self>()
            + self.files.iter().map(|(path, ..)| 2 * path.as_ref().len()).sum::<usize>()
    }
}

/// The task's rows, if an earlier query has left their masks.
pub fn read_cached(reading: &Arc<Reading>, task: &ScanTask) -> Option<Batches> {
    let masks = reading.storage.cache.get::<Masks>(&MaskKey::new(&reading.scan, task)?)?;
    reading.metrics.masks_reused.add(1);
    let groups = reading.scan.sections[task.section].groups();
    let groups = groups.map(|group| OpenGroup::new(reading, group, false)).collect_vec();
    let piece = |(group, selection): &(usize, Selection)| {
        Ok(Piece { group: Arc::clone(&groups[*group]), selection: selection.clone() })
    };
    Some(pieces::read(Arc::clone(reading), stream::iter(masks.0.iter().map(piece).collect_vec())))
}

pub async fn read(reading: Arc<Reading>, task: &ScanTask) -> Result<Batches> {
    let (scan, budget) = (&reading.scan, reading.budget);
    let section = &scan.sections[task.section];
    let range = KeyRange::of(&reading, task).await?;
    let matcher = Matcher::new(scan, section)?;
    let factor = if scan.schema.key_fields().iter().any(is_string) { 1 } else { KEY_BATCH_FACTOR };
    let budget = Budget { batch_rows: budget.batch_rows * factor, ..budget };
    let mut runs = range.runs();
    let uncontested = match range.is_filtered() || scan.is_ordered() {
        true => Vec::new(),
        false => uncontested::take(&reading, section, &mut runs).await?,
    };
    let mut maker = MaskMaker {
        runs: Runs::new(&reading, runs, &matcher.columns, budget),
        undecided: MaskBuilders::new(section),
        decided: VecDeque::new(),
        record: MaskKey::new(scan, task).filter(|_| !range.is_filtered()).map(MaskRecord::new),
        section: task.section,
        reading: Arc::clone(&reading),
        matcher,
    };
    uncontested.into_iter().for_each(|piece| maker.decide(piece));
    Ok(pieces::read(reading, stream::try_unfold(maker, MaskMaker::next)))
}

/// The masks so far, on their way to the cache.
struct MaskRecord {
    key: MaskKey,
    masks: Masks,
    bytes: usize,
}

impl MaskRecord {
    fn new(key: MaskKey) -> Self {
        Self { bytes: key.memory_size(), key, masks: Masks::default() }
    }
}

struct MaskMaker {
    reading: Arc<Reading>,
    section: usize,
    runs: Runs,
    matcher: Matcher,
    /// On the rows of each run's current piece.
    undecided: MaskBuilders,
    decided: VecDeque<Piece>,
    record: Option<MaskRecord>,
}

impl MaskMaker {
    async fn next(mut self) -> Result<Option<(Piece, Self)>> {
        loop {
            if let Some(piece) = self.decided.pop_front() {
                return Ok(Some((piece, self)));
            }
            let Some(sources) = self.runs.next().await? else {
                if let Some(MaskRecord { key, masks, bytes }) = self.record {
                    self.reading.storage.cache.put(key, Arc::new(masks), bytes);
                }
                return Ok(None);
            };
            for (source, mask) in sources.iter().zip(self.matcher.masks(&sources)?) {
                if let Some(keep) = self.undecided.add(source.run, &mask, source.piece_rows) {
                    self.reading.metrics.rows_dropped.add(keep.len() - keep.count_set_bits());
                    let selection = source.piece.selection.refine(keep);
                    self.decide(Piece { group: Arc::clone(&source.piece.group), selection });
                }
            }
        }
    }

    fn decide(&mut self, piece: Piece) {
        let mut groups = self.reading.scan.sections[self.section].groups();
        let place = groups.position(|group| Arc::ptr_eq(group, &piece.group.group));
        self.record = self.record.take().zip(place).and_then(|(mut record, place)| {
            record.bytes += piece.selection.memory_size();
            record.masks.0.push((place, piece.selection.clone()));
            (record.bytes <= Masks::MAX_BYTES).then_some(record)
        });
        self.decided.push_back(piece);
    }
}
