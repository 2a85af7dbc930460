//! Merges by keys alone, into a mask for each row group, and keeps the masks for the next query.
//!
//! A masked row group reads like one with a deletion vector: each value is touched once, value
//! filters may prune, and a count is a popcount.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::DataType as ArrowType;
use datafusion::common::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use futures::{StreamExt, stream};
use itertools::Itertools;
use object_store::path::Path;

use super::group::OpenGroup;
use super::key_range::KeyRange;
use super::matcher::Matcher;
use super::pieces::{self, Piece};
use super::reading::{Batches, Reading};
use super::runs::{Runs, Verdicts};
use super::scan::{Column, Scan, ScanSection};
use super::tasks::Task;
use super::{rows, uncontested};
use crate::datafile::read::{Budget, Cache, Selection};
use crate::format::types::DataField;
use crate::table::split::DeletionFile;

const CACHE_BYTES: usize = 128 << 20;
/// Numbers are narrow, and each step of a merge has a fixed cost.
const KEY_BATCH_FACTOR: usize = 2;
/// Each run that is read in step holds the dictionaries of all its columns.
const MAX_RUNS_IN_STEP: usize = 16;

/// The surviving rows of a task, by the place of their group in its section.
type Masks = Vec<(usize, Selection)>;

static MASKS: LazyLock<Cache<MaskKey, Masks>> = LazyLock::new(|| Cache::new(CACHE_BYTES));

/// All that masks depend on. Files never change, so an entry cannot go stale.
#[derive(PartialEq, Eq, Hash)]
struct MaskKey {
    store: ObjectStoreUrl,
    files: Vec<(Path, i32, Option<DeletionFile>)>,
    rows: Range<usize>,
    rules: String,
}

impl MaskKey {
    fn new(scan: &Scan, task: &Task) -> Option<Self> {
        let (section, config) = (&scan.sections[task.section], &scan.config);
        let files = section.groups().map(|group| {
            let (path, files) = (group.members[0].file.path.clone(), &group.files);
            files.only_rows.is_none().then(|| (path, files.level(), files.deletion.clone()))
        });
        let sequence = config.sequence_fields.iter().map(|&id| scan.schema.field_by_id(id));
        let rules = (
            (config.merge_engine, config.ignore_delete, scan.keep_retractions),
            (config.needs_lookup(), config.deletion_vectors, scan.is_ordered()),
            (sequence.collect_vec(), config.sequence_descending),
        );
        Some(Self {
            store: scan.table.store_url().clone(),
            files: files.collect::<Option<_>>()?,
            rows: task.rows.clone(),
            rules: format!("{rules:?}"),
        })
    }

    fn memory_size(&self) -> usize {
        self.files.iter().map(|(path, ..)| 2 * path.as_ref().len()).sum::<usize>()
            + self.rules.len()
    }
}

pub async fn read(reading: Arc<Reading>, task: &Task) -> Result<Batches> {
    let (scan, budget) = (&reading.scan, reading.budget);
    let section = &scan.sections[task.section];
    let key = MaskKey::new(scan, task);
    if let Some(masks) = key.as_ref().and_then(|key| MASKS.get(key)) {
        reading.metrics.masks_reused.add(1);
        let pieces = cached_pieces(&reading, section, &masks);
        return Ok(pieces::read(reading, stream::iter(pieces).map(Ok)));
    }
    // A few rows are found sooner than the mask of a whole row group.
    let wants_few = scan.fetch.is_some_and(|fetch| fetch <= budget.batch_rows);
    if scan.filters.is_empty() && (wants_few || would_decode_strings_twice(scan, section)) {
        return rows::read(reading, task).await;
    }
    let range = KeyRange::of(&reading, task).await?;
    let matcher = Matcher::new(&reading, section)?;
    let factor = if scan.schema.key_fields().iter().any(is_string) { 1 } else { KEY_BATCH_FACTOR };
    let budget = Budget { batch_rows: budget.batch_rows * factor, ..budget };
    let mut runs = range.runs();
    let uncontested = match range.is_filtered() || scan.is_ordered() {
        true => Vec::new(),
        false => uncontested::take(&reading, section, &mut runs).await?,
    };
    let mut decider = Decider {
        runs: Runs::new(&reading, runs, &matcher.columns, budget),
        undecided: Verdicts::new(section),
        decided: VecDeque::new(),
        record: key.filter(|_| !range.is_filtered()).map(Record::new),
        section: task.section,
        reading: Arc::clone(&reading),
        matcher,
    };
    uncontested.into_iter().for_each(|piece| decider.decide(piece));
    Ok(pieces::read(reading, stream::try_unfold(decider, Decider::next)))
}

/// Whether the scan yields a key that costs more to decode again than it does to read runs in step.
fn would_decode_strings_twice(scan: &Scan, section: &ScanSection) -> bool {
    let is_wanted_string =
        |key: &DataField| is_string(key) && scan.columns.contains(&Column::Field(key.id));
    (2..=MAX_RUNS_IN_STEP).contains(&section.runs.len())
        && scan.dynamic_filters.is_empty()
        && scan.schema.key_fields().iter().any(is_wanted_string)
}

fn is_string(field: &DataField) -> bool {
    matches!(field.data_type.to_arrow(), ArrowType::Utf8View | ArrowType::Binary)
}

fn cached_pieces(reading: &Arc<Reading>, section: &ScanSection, masks: &Masks) -> Vec<Piece> {
    let groups = section.groups().map(|group| OpenGroup::new(reading, group, false)).collect_vec();
    let piece = |(group, selection): &(usize, Selection)| Piece {
        group: Arc::clone(&groups[*group]),
        selection: selection.clone(),
    };
    masks.iter().map(piece).collect()
}

/// The masks so far, on their way to the cache.
struct Record {
    key: MaskKey,
    masks: Masks,
    bytes: usize,
}

impl Record {
    fn new(key: MaskKey) -> Self {
        Self { bytes: key.memory_size(), key, masks: Vec::new() }
    }
}

struct Decider {
    reading: Arc<Reading>,
    section: usize,
    runs: Runs,
    matcher: Matcher,
    /// On the rows of each run's current piece.
    undecided: Verdicts,
    decided: VecDeque<Piece>,
    record: Option<Record>,
}

impl Decider {
    async fn next(mut self) -> Result<Option<(Piece, Self)>> {
        loop {
            if let Some(piece) = self.decided.pop_front() {
                return Ok(Some((piece, self)));
            }
            let Some(sources) = self.runs.next().await? else {
                if let Some(Record { key, masks, bytes }) = self.record {
                    MASKS.put(key, Arc::new(masks), bytes);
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
            record.masks.push((place, piece.selection.clone()));
            (record.bytes <= CACHE_BYTES).then_some(record)
        });
        self.decided.push_back(piece);
    }
}
