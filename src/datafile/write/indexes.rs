//! Builds the indexes of a data file as its rows are written, and stores them.

use datafusion::common::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};

use super::column::FileColumn;
use super::file::{FileRole, FileSpec};
use crate::datafile::file_index::{IndexWriter, file_name};
use crate::format::paths::child;
use crate::format::types::DataField;

pub(super) struct FileIndexes {
    /// Each with the position of its column in the file.
    writers: Vec<(usize, IndexWriter)>,
    memory: Option<MemoryReservation>,
}

impl FileIndexes {
    pub fn new(spec: &FileSpec, fields: &[DataField]) -> Self {
        let wanted =
            spec.config.indexes.written.iter().filter(|_| spec.role != FileRole::Changelog);
        let writers: Vec<_> = wanted
            .filter_map(|&(id, kind)| {
                let position = fields.iter().position(|field| field.id == id)?;
                Some((position, IndexWriter::new(&fields[position], kind)))
            })
            .collect();
        let reserve = || MemoryConsumer::new("Paimon file index").register(&spec.pool);
        Self { memory: (!writers.is_empty()).then(reserve), writers }
    }

    /// Takes the pieces of each column of the file.
    pub fn push(&mut self, columns: &[Vec<FileColumn>]) -> Result<()> {
        for (position, writer) in &mut self.writers {
            columns[*position].iter().try_for_each(|piece| writer.push(&piece.to_array()?))?;
        }
        if let Some(memory) = &self.memory {
            // An index cannot be written in parts, so it is for others to make room.
            memory.resize(self.writers.iter().map(|(_, writer)| writer.memory_size()).sum());
        }
        Ok(())
    }

    /// Returns the embedded index and the extra files of the manifest entry.
    pub async fn store(
        self,
        spec: &FileSpec,
        data_file: &str,
    ) -> Result<(Option<Vec<u8>>, Vec<String>)> {
        if self.writers.is_empty() {
            return Ok((None, Vec::new()));
        }
        let content = IndexWriter::finish_all(self.writers.into_iter().map(|(_, writer)| writer))?;
        if content.len() as u64 <= spec.config.indexes.embedded_bytes {
            return Ok((Some(content), Vec::new()));
        }
        let name = file_name(data_file, &content);
        spec.files.put(child(&spec.directory, &name)?, content).await?;
        Ok((None, vec![name]))
    }
}
