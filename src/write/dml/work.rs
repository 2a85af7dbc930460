//! What the parts of one statement share while they store its changes.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;

use super::{Modification, StatementShape};
use crate::datafile::write::NewFiles;
use crate::table::Table;
use crate::write::draft::Draft;
use crate::write::files::memory_limit;
use crate::write::parallel::run_all;
use crate::write::task::WriteContext;

/// Under a memory limit, one file is worked on at a time for each this many bytes.
const MEMORY_PER_FILE: usize = 256 << 20;

/// The statement, and where its new files are recorded.
#[derive(Clone)]
pub(super) struct Work {
    pub modification: Arc<Modification>,
    pub files: NewFiles,
    pub context: Arc<TaskContext>,
}

impl Work {
    pub fn new(
        shape: StatementShape,
        WriteContext { table, files, context }: WriteContext,
    ) -> Self {
        Self { modification: Arc::new(Modification { table, shape }), files, context }
    }

    pub fn table(&self) -> &Table {
        self.modification.table()
    }

    /// Runs the parts side by side, as far as the memory limit allows.
    pub async fn run_all<F>(&self, mut parts: Vec<F>) -> Result<Draft>
    where
        F: Future<Output = Result<Draft>> + Send + 'static,
    {
        let width = (memory_limit(&self.context) / MEMORY_PER_FILE).max(1);
        let mut drafts = Vec::new();
        while !parts.is_empty() {
            let wave = parts.split_off(parts.len().saturating_sub(width));
            drafts.extend(run_all(wave, &self.context).await?);
        }
        Ok(drafts.into_iter().collect())
    }
}
