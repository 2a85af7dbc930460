//! Remembers which keys a target's writer holds, since no read of the table shows them yet.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufReader, Seek, SeekFrom};
use std::sync::Arc;

use datafusion::arrow::array::{Int8Array, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::arrow::row::Rows as Keys;
use datafusion::common::Result;
use itertools::Itertools;
use twox_hash::XxHash64;

use crate::format::row_kind::RowKind;
use crate::format::schema::TableSchema;
use crate::merge::sort::key_converter;

/// Past this many keys, any key may be among the uncommitted rows.
const MAX_REMEMBERED_KEYS: usize = 1 << 20;

#[derive(Default)]
pub struct Uncommitted {
    hashes: HashSet<u64>,
    has_unknown_keys: bool,
    /// The rows of a transaction too large for memory, which cannot be committed to be read.
    copy: Option<File>,
    batches: Vec<(u64, Arc<TableSchema>)>,
}

impl Uncommitted {
    pub fn note(
        &mut self,
        schema: &Arc<TableSchema>,
        batch: &RecordBatch,
        kinds: Option<&Int8Array>,
        hash: bool,
        copy: bool,
    ) -> Result<()> {
        self.has_unknown_keys |=
            !(hash || copy) || !schema.is_keyed() || self.hashes.len() > MAX_REMEMBERED_KEYS;
        if !self.has_unknown_keys {
            self.hashes
                .extend(keys_of(batch, schema)?.iter().map(|key| XxHash64::oneshot(0, key.data())));
        }
        if copy && schema.is_keyed() {
            let stays = |row| Some(kinds.is_none_or(|kinds| !RowKind::retracts(kinds.value(row))));
            let batch = filter_record_batch(batch, &(0..batch.num_rows()).map(stays).collect())?;
            let file = match &mut self.copy {
                Some(file) => file,
                none => none.insert(tempfile::tempfile()?),
            };
            self.batches.push((file.seek(SeekFrom::End(0))?, Arc::clone(schema)));
            let mut writer = StreamWriter::try_new_buffered(file, batch.schema_ref())?;
            writer.write(&batch)?;
            writer.finish()?;
            writer.flush()?;
        }
        Ok(())
    }

    pub fn may_hold<'a>(&self, mut keys: impl Iterator<Item = &'a [u8]>) -> bool {
        keys.any(|key| self.has_unknown_keys || self.hashes.contains(&XxHash64::oneshot(0, key)))
    }

    pub fn read_back(
        &self,
        mut visit: impl FnMut(&RecordBatch, &TableSchema) -> Result<()>,
    ) -> Result<()> {
        let Some(mut file) = self.copy.as_ref() else { return Ok(()) };
        for (start, schema) in &self.batches {
            file.seek(SeekFrom::Start(*start))?;
            StreamReader::try_new(BufReader::new(file), None)?
                .try_for_each(|batch| visit(&batch?, schema))?;
        }
        Ok(())
    }
}

pub fn keys_of(batch: &RecordBatch, schema: &TableSchema) -> Result<Keys> {
    let names = schema.primary_keys.iter();
    let columns = names.filter_map(|name| batch.column_by_name(name).cloned()).collect_vec();
    Ok(key_converter(&columns)?.convert_columns(&columns)?)
}
