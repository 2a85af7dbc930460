//! Finds the deletes that would hide a row that a MERGE inserts.
//!
//! Under `sequence.field` or sequence groups, a delete goes on beating every older version of its
//! key. Under `aggregation`, a retraction that found no row is subtracted from the next. The
//! statement saw no such row, so it has to drop the delete itself.

use std::collections::{BTreeSet, HashMap};

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::Int8Type;
use datafusion::arrow::row::{OwnedRow, RowConverter, Rows, SortField};
use datafusion::common::Result;
use futures::TryStreamExt;
use itertools::Itertools;

use super::Action;
use super::unit::sections_of;
use super::work::Work;
use crate::format::fit::fit;
use crate::format::row_kind::RowKind;
use crate::format::snapshot::Snapshot;
use crate::format::types::DataField;
use crate::merge::engine::Lingering;
use crate::read::{self, ReadRequest, ScanColumn};
use crate::table::AllFiles;
use crate::table::split::Split;
use crate::write::spill::HeldBatch;

pub(super) struct Tombstones {
    key: SortKeyEncoder,
    /// Encodes the key again if the table has no `sequence.field`, so that all versions tie.
    sequence: SortKeyEncoder,
    /// The retractions that change the inserted row whatever its sequence.
    lasting: Lingering,
    deleted: HashMap<OwnedRow, Tombstone>,
    sections: Vec<Split>,
}

struct Tombstone {
    /// The highest at which the key was deleted.
    sequence: OwnedRow,
    /// `None` for a delete of the statement's own.
    section: Option<usize>,
    is_lasting: bool,
}

/// The deletes that outrank some insert.
#[derive(Default)]
pub(super) struct Outranking {
    /// The sections that hold those that are stored.
    pub sections: Vec<Split>,
    pub has_own: bool,
}

impl Tombstones {
    /// `None` if no delete can hide a row of this statement.
    pub fn new(work: &Work) -> Result<Option<Self>> {
        let modification = &work.modification;
        let (schema, config) = (modification.schema(), modification.config());
        let lasting = match config.sequence_groups.is_empty() {
            true => Lingering::subtracted(config),
            false => Lingering::All,
        };
        let is_harmless = config.sequence_fields.is_empty() && lasting == Lingering::None;
        if is_harmless || !modification.has(Action::Insert) {
            return Ok(None);
        }
        let encoder = |columns: Vec<usize>, descending| {
            let fields = columns.into_iter().map(|column| (column, &schema.fields[column]));
            SortKeyEncoder::new(fields, SortOptions { descending, nulls_first: true })
        };
        let key = (0..schema.fields.len()).filter(|&column| modification.is_fixed(column));
        let key = key.collect_vec();
        let mut sequence = modification.positions(&config.sequence_fields);
        if sequence.is_empty() {
            sequence.clone_from(&key);
        }
        Ok(Some(Self {
            key: encoder(key, false)?,
            lasting,
            sequence: encoder(sequence, config.sequence_descending)?,
            deleted: HashMap::new(),
            sections: Vec::new(),
        }))
    }

    /// Notes rows that the statement deletes by a new version.
    pub fn note_own(&mut self, rows: &RecordBatch) -> Result<()> {
        self.note(|column| rows.column(column), |_| RowKind::Delete.code(), None)
    }

    pub async fn outranking(
        mut self,
        work: &Work,
        snapshot: Option<&Snapshot>,
        inserts: &[HeldBatch],
    ) -> Result<Outranking> {
        if !inserts.is_empty() {
            self.note_stored(work, snapshot).await?;
        }
        let mut places = BTreeSet::new();
        for chunk in inserts.iter().filter(|_| !self.deleted.is_empty()) {
            let rows = chunk.read()?;
            let keys = self.key.encode(|column| rows.column(column))?;
            let sequences = self.sequence.encode(|column| rows.column(column))?;
            for (key, sequence) in keys.iter().zip(&sequences) {
                let delete = self.deleted.get(&key.owned());
                let outranks = delete.filter(|it| it.is_lasting || sequence < it.sequence.row());
                places.extend(outranks.map(|delete| delete.section));
            }
        }
        Ok(Outranking {
            has_own: places.contains(&None),
            sections: places.into_iter().flatten().map(|at| self.sections[at].clone()).collect(),
        })
    }

    async fn note_stored(&mut self, work: &Work, snapshot: Option<&Snapshot>) -> Result<()> {
        let table = work.table();
        let wanted = self.key.columns().chain(self.sequence.columns()).unique().collect_vec();
        let fields =
            wanted.iter().map(|&column| ScanColumn::Field(work.modification.field_id(column)));
        let columns = fields.chain([ScanColumn::ValueKind]).collect();
        let request =
            ReadRequest { merge: false, keep_retractions: true, ..ReadRequest::new(columns) };
        for section in sections_of(&table.splits(snapshot, &AllFiles).await?).0 {
            let mut groups = section.groups.clone();
            groups.retain(|group| group.key_file.may_hold_retractions());
            if groups.is_empty() {
                continue;
            }
            let (split, context) = (section.with_groups(groups), work.context.clone());
            let mut batches = read::stream(table, split, request.clone(), context).await?;
            while let Some(batch) = batches.try_next().await? {
                let kinds = batch.column(wanted.len()).as_primitive::<Int8Type>();
                self.note(
                    |column| batch.column(wanted.iter().take_while(|at| **at != column).count()),
                    |row| kinds.value(row),
                    Some(self.sections.len()),
                )?;
            }
            self.sections.push(section);
        }
        Ok(())
    }

    fn note<'a>(
        &mut self,
        column: impl Fn(usize) -> &'a ArrayRef,
        kind: impl Fn(usize) -> i8,
        section: Option<usize>,
    ) -> Result<()> {
        let (keys, sequences) = (self.key.encode(&column)?, self.sequence.encode(&column)?);
        for row in (0..keys.num_rows()).filter(|row| RowKind::retracts(kind(*row))) {
            let (key, sequence) = (keys.row(row).owned(), sequences.row(row));
            let is_lasting = self.lasting.keeps(kind(row));
            let is_stronger = |known: &Tombstone| {
                (known.is_lasting, known.sequence.row()) < (is_lasting, sequence)
            };
            if self.deleted.get(&key).is_none_or(is_stronger) {
                self.deleted
                    .insert(key, Tombstone { sequence: sequence.owned(), section, is_lasting });
            }
        }
        Ok(())
    }
}

/// Turns some of the table's columns into bytes that compare as their values do.
struct SortKeyEncoder {
    /// By position in the table.
    fields: Vec<(usize, DataField)>,
    converter: RowConverter,
}

impl SortKeyEncoder {
    fn new<'a>(
        fields: impl Iterator<Item = (usize, &'a DataField)>,
        order: SortOptions,
    ) -> Result<Self> {
        let fields = fields.map(|(column, field)| (column, field.to_nullable())).collect_vec();
        let sorted = |(_, field): &(usize, DataField)| {
            SortField::new_with_options(field.data_type.to_arrow(), order)
        };
        Ok(Self { converter: RowConverter::new(fields.iter().map(sorted).collect())?, fields })
    }

    fn columns(&self) -> impl Iterator<Item = usize> {
        self.fields.iter().map(|(column, _)| *column)
    }

    fn encode<'a>(&self, column: impl Fn(usize) -> &'a ArrayRef) -> Result<Rows> {
        let values: Vec<_> =
            self.fields.iter().map(|(at, field)| fit(column(*at), field)).try_collect()?;
        Ok(self.converter.convert_columns(&values)?)
    }
}
