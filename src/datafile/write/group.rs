//! Writes sorted rows as file groups: a key file and a column file for each family, which roll
//! over together.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::Int8Type;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::parquet::file::metadata::ParquetMetaData;
use futures::TryStreamExt;
use futures::future::join_all;

use super::column::FileColumn;
use super::file::{FileRole, FileSpec, GroupIdentity, UnfinishedFile};
use super::stats::{column_stats, file_stats};
use crate::format::binary_row::BinaryRow;
use crate::format::manifest::DataFileMeta;
use crate::format::options::StatsMode;
use crate::format::row_kind::RowKind;
use crate::format::schema::{
    row_tracking_fields, sequence_number_field, stored_key_field, value_kind_field,
};
use crate::format::types::DataField;

const KEY_STATS: StatsMode = StatsMode::Truncate(128);

pub struct GroupWriter {
    spec: FileSpec,
    keys: Vec<(usize, DataField)>,
    /// For each member, key file first: its fields, each with its place in the input.
    layout: Vec<Vec<(usize, DataField)>>,
    open: Option<UnfinishedGroup>,
    rolls: bool,
    tracks_rows: bool,
    /// Numbers the rows of an append table, whose files do not store the numbers.
    next_append_number: i64,
    done: Vec<Arc<DataFileMeta>>,
}

struct UnfinishedGroup {
    members: Vec<UnfinishedFile>,
    rows: usize,
    retractions: usize,
    first_key: BinaryRow,
    last_key: BinaryRow,
}

impl UnfinishedGroup {
    async fn encode(&mut self) -> Result<()> {
        join_all(self.members.iter_mut().map(UnfinishedFile::encode)).await.into_iter().collect()
    }
}

impl GroupWriter {
    pub fn new(spec: FileSpec) -> Self {
        let schema = &spec.schema;
        let placed =
            |id: i32| schema.position_of(id).map(|index| (index, schema.fields[index].clone()));
        let keys: Vec<_> = schema.key_fields().iter().filter_map(|key| placed(key.id)).collect();
        let families =
            if spec.role == FileRole::Changelog { &[][..] } else { &spec.config.families };
        let mut key_file = Vec::new();
        if schema.is_keyed() {
            if !spec.config.files.thin {
                key_file.extend(keys.iter().map(|(index, key)| (*index, stored_key_field(key))));
            }
            key_file
                .extend((schema.fields.len()..).zip([sequence_number_field(), value_kind_field()]));
        }
        let in_no_family = schema
            .fields
            .iter()
            .filter(|field| !families.iter().any(|family| family.fields.contains(&field.id)));
        // A column of a type that we lack holds only NULLs, which is how readers take its absence.
        let writable = in_no_family.filter(|field| field.data_type.kind.lacking().is_none());
        key_file.extend(writable.filter_map(|field| placed(field.id)));
        let column_files = families
            .iter()
            .map(|family| family.fields.iter().filter_map(|&id| placed(id)).collect());
        let layout = std::iter::once(key_file).chain(column_files).collect();
        Self {
            spec,
            keys,
            layout,
            open: None,
            rolls: true,
            tracks_rows: false,
            next_append_number: 0,
            done: Vec::new(),
        }
    }

    pub fn numbered_from(self, next_append_number: i64) -> Self {
        Self { next_append_number, ..self }
    }

    /// Stores the id and the version of each row, which follow the table's columns in the input.
    pub fn tracking_rows(mut self) -> Self {
        self.layout[0].extend((self.spec.schema.fields.len()..).zip(row_tracking_fields()));
        Self { tracks_rows: true, ..self }
    }

    /// Holds no more than this in memory, by ending row groups early.
    pub fn within(mut self, bytes: usize) -> Self {
        self.spec.memory_budget = self.spec.memory_budget.min(bytes);
        self
    }

    /// Writes one group however large it gets, so that rows keep their positions.
    pub fn without_rolling(self) -> Self {
        Self { rolls: false, ..self }
    }

    /// The table's columns; on a keyed table also the sequence number and the kind, in key order.
    pub async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.write_columns(batch.columns().iter().cloned().map(FileColumn::whole).collect()).await
    }

    pub async fn write_all(&mut self, mut batches: SendableRecordBatchStream) -> Result<()> {
        while let Some(batch) = batches.try_next().await? {
            self.write(batch).await?;
        }
        Ok(())
    }

    /// As `write`, for columns that have yet to be gathered.
    pub async fn write_columns(&mut self, columns: Vec<FileColumn>) -> Result<()> {
        let (rows, step) = (columns[0].rows(), self.spec.step_rows(&columns));
        let most_rows = usize::try_from(self.spec.config.target_file_rows)
            .ok()
            .filter(|_| self.rolls)
            .unwrap_or(usize::MAX);
        let mut offset = 0;
        while offset < rows {
            let mut group = match self.open.take() {
                Some(group) => group,
                None => self.open_group(self.key_at(&columns, offset)?),
            };
            let room =
                step.saturating_sub(group.members[0].pending_rows()).min(most_rows - group.rows);
            let count = room.clamp(1, rows - offset);
            self.push(
                &mut group,
                &columns.iter().map(|column| column.slice(offset, count)).collect::<Vec<_>>(),
            )?;
            offset += count;
            if group.members[0].pending_rows() >= step {
                group.encode().await?;
            }
            let size: usize = group.members.iter().map(UnfinishedFile::size).sum();
            if group.rows >= most_rows
                || self.rolls && size as u64 >= self.spec.config.target_file_size
            {
                self.close(group).await?;
            } else {
                self.open = Some(group);
            }
        }
        Ok(())
    }

    /// Encodes the rows that wait for more, and so lets go of their arrays.
    pub async fn encode_pending(&mut self) -> Result<()> {
        match &mut self.open {
            Some(group) => group.encode().await,
            None => Ok(()),
        }
    }

    /// The size of the row groups that are not stored yet.
    pub fn held_bytes(&self) -> usize {
        self.open.iter().flat_map(|group| &group.members).map(UnfinishedFile::held_bytes).sum()
    }

    /// Each key file, followed by its column files.
    pub async fn finish(mut self) -> Result<Vec<Arc<DataFileMeta>>> {
        if let Some(group) = self.open.take() {
            self.close(group).await?;
        }
        Ok(self.done)
    }

    fn open_group(&self, first_key: BinaryRow) -> UnfinishedGroup {
        let spec = FileSpec {
            memory_budget: self.spec.memory_budget / self.layout.len(),
            ..self.spec.clone()
        };
        let members = self
            .layout
            .iter()
            .map(|member| UnfinishedFile::new(&spec, fields_of(member)))
            .collect();
        UnfinishedGroup { members, rows: 0, retractions: 0, last_key: first_key.clone(), first_key }
    }

    fn push(&self, group: &mut UnfinishedGroup, columns: &[FileColumn]) -> Result<()> {
        for (file, member) in group.members.iter_mut().zip(&self.layout) {
            file.push(member.iter().map(|(index, _)| columns[*index].clone()));
        }
        group.rows += columns[0].rows();
        group.last_key = self.key_at(columns, columns[0].rows() - 1)?;
        if let Some(kinds) =
            columns.get(self.spec.schema.fields.len() + 1).filter(|_| !self.tracks_rows)
        {
            let kinds = kinds.to_array()?;
            group.retractions += kinds
                .as_primitive::<Int8Type>()
                .values()
                .iter()
                .filter(|&&kind| RowKind::retracts(kind))
                .count();
        }
        Ok(())
    }

    fn key_at(&self, columns: &[FileColumn], row: usize) -> Result<BinaryRow> {
        let values = self.keys.iter().map(|(index, _)| columns[*index].slice(row, 1).to_array());
        BinaryRow::from_columns(&values.collect::<Result<Vec<_>>>()?, &fields_of(&self.keys), 0)
    }

    async fn close(&mut self, mut group: UnfinishedGroup) -> Result<()> {
        let mut described = self.spec.schema.fields.clone();
        described.retain(|field| {
            !self.layout[1..].iter().flatten().any(|(_, other)| other.id == field.id)
        });
        let (meta, footer) = group.members.remove(0).finish(&described).await?;
        let key_file = if self.tracks_rows {
            with_row_ids(meta, &footer, &described)?
        } else if self.keys.is_empty() {
            self.numbered(meta)
        } else {
            self.with_keys(meta, &footer, &group)?
        };
        let identity = GroupIdentity::of(&key_file, &[]);
        self.done.push(Arc::new(key_file));
        for column_file in
            join_all(group.members.into_iter().map(|file| file.finish_in_group(identity))).await
        {
            self.done.push(Arc::new(column_file?));
        }
        Ok(())
    }

    fn numbered(&mut self, meta: DataFileMeta) -> DataFileMeta {
        let min_sequence_number = self.next_append_number;
        self.next_append_number += meta.row_count;
        DataFileMeta {
            min_sequence_number,
            max_sequence_number: self.next_append_number - 1,
            ..meta
        }
    }

    fn with_keys(
        &self,
        meta: DataFileMeta,
        footer: &ParquetMetaData,
        group: &UnfinishedGroup,
    ) -> Result<DataFileMeta> {
        let numbers = column_stats(footer, &sequence_number_field())?;
        let (
            ScalarValue::Int64(Some(min_sequence_number)),
            ScalarValue::Int64(Some(max_sequence_number)),
        ) = (numbers.min, numbers.max)
        else {
            return internal_err!("{} has no bounds for its sequence numbers", meta.file_name);
        };
        Ok(DataFileMeta {
            min_key: group.first_key.clone(),
            max_key: group.last_key.clone(),
            key_stats: file_stats(footer, &fields_of(&self.keys), |_| KEY_STATS)?,
            min_sequence_number,
            max_sequence_number,
            delete_row_count: Some(group.retractions as i64),
            first_row_id: meta.write_cols.is_some().then(|| meta.group_id()),
            ..meta
        })
    }
}

fn fields_of(placed: &[(usize, DataField)]) -> Vec<DataField> {
    placed.iter().map(|(_, field)| field.clone()).collect()
}

/// A sequence number of 0 stands for the snapshot that will add the file.
fn with_row_ids(
    meta: DataFileMeta,
    footer: &ParquetMetaData,
    described: &[DataField],
) -> Result<DataFileMeta> {
    let names =
        |fields: &[DataField]| fields.iter().map(|field| field.name.clone()).collect::<Vec<_>>();
    let versions = column_stats(footer, &row_tracking_fields()[1])?;
    let number = |bound| if let ScalarValue::Int64(Some(number)) = bound { number } else { 0 };
    Ok(DataFileMeta {
        min_sequence_number: number(versions.min),
        max_sequence_number: if versions.null_count == Some(0) { number(versions.max) } else { 0 },
        value_stats_cols: Some(names(described)),
        write_cols: Some([names(described), names(&row_tracking_fields())].concat()),
        ..meta
    })
}
