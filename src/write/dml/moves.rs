//! Updates of a partition column that the primary key lacks. A row that changes its partition is
//! deleted from the old one and inserted into the new.

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::compute::{not, or};
use datafusion::common::Result;

use super::select::{ClauseRows, batch_of};
use super::strategy::{Obstacle, RowChange, UpdateStrategy};
use super::{Action, Modification};
use crate::format::options::MergeEngine;

pub(super) struct Moved {
    pub deleted: ClauseRows,
    pub inserted: RecordBatch,
}

impl Modification {
    /// The first partition column outside the primary key that some clause sets.
    pub(super) fn moving_column(&self) -> Option<usize> {
        let mut set = self.updates().flat_map(|clause| clause.columns.iter().copied());
        set.find(|&column| self.moves_rows(column))
    }

    pub(super) fn moves_rows(&self, column: usize) -> bool {
        let schema = self.schema();
        schema.is_keyed()
            && schema.partition_keys.contains(&schema.fields[column].name)
            && !self.is_fixed(column)
    }

    /// The rows that stay in their partition, which then no longer counts as set, and the others.
    pub(super) fn part_moved(&self, mut rows: ClauseRows) -> Result<(ClauseRows, Option<Moved>)> {
        if !rows.new.keys().any(|&column| self.moves_rows(column)) {
            return Ok((rows, None));
        }
        let mut moves = BooleanArray::from(vec![false; rows.len()]);
        for (column, new) in rows.new.iter().filter(|(column, _)| self.moves_rows(**column)) {
            moves = or(&moves, &distinct(new, &rows.old[column])?)?;
        }
        let moved = rows.clone().filter(&moves)?;
        rows.new.retain(|&column, _| !self.moves_rows(column));
        let staying = rows.filter(&not(&moves)?)?;
        if moved.len() == 0 {
            return Ok((staying, None));
        }
        let columns = 0..self.schema().fields.len();
        let inserted = batch_of(columns.map(|at| moved.value(self.schema(), at)).collect())?;
        let deleted = ClauseRows { action: Action::Delete, new: Default::default(), ..moved };
        Ok((staying, Some(Moved { deleted, inserted })))
    }

    /// Why this way cannot take a row out of its partition.
    pub(super) fn move_obstacle(&self, strategy: UpdateStrategy) -> Option<Obstacle> {
        let reason = match self.config().merge_engine {
            _ if strategy == UpdateStrategy::Rewrite => return None,
            MergeEngine::Deduplicate if !self.config().ignore_delete => return None,
            MergeEngine::Deduplicate => "'ignore-delete' would keep the row in its old partition",
            _ => "the table's merge engine keeps a key in its partition",
        };
        Some(Obstacle { change: RowChange::Update(self.moving_column()?), reason })
    }
}
