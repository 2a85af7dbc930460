//! Expresses changes as new versions at level 0, where the merge engine then gives the wanted row.

use datafusion::arrow::array::{Array, Int8Array, RecordBatch, make_comparator, new_null_array};
use datafusion::arrow::compute::SortOptions;
use datafusion::common::Result;

use super::select::{ClauseRows, batch_of};
use super::strategy::{Obstacle, RowChange, UpdateStrategy};
use super::{Action, Modification};
use crate::format::options::MergeEngine;
use crate::format::row_kind::RowKind;

impl Modification {
    /// Whether `row_obstacle` looks at the old value of an assigned column.
    pub(super) fn compares_old_value(&self, column: usize) -> bool {
        let config = self.config();
        config.merge_engine == MergeEngine::PartialUpdate
            || config.sequence_fields.contains(&self.field_id(column))
    }

    /// The columns whose old values a delete carries.
    ///
    /// Under `deduplicate` that is the whole row, for the changelog's readers. Under other engines
    /// a delete's values would return with the key's next insert, so it keeps only what it must.
    pub(super) fn kept_on_delete(&self, strategy: UpdateStrategy) -> Vec<usize> {
        let config = self.config();
        let whole =
            strategy == UpdateStrategy::Upsert && config.merge_engine == MergeEngine::Deduplicate;
        let orders = |id: &i32| {
            config.sequence_fields.contains(id)
                || config.sequence_groups.iter().any(|group| group.sequence.contains(id))
        };
        let fields = self.schema().fields.iter().enumerate();
        fields
            .filter(|(column, field)| {
                whole || !field.data_type.nullable || orders(&field.id) || self.moves_rows(*column)
            })
            .map(|(column, _)| column)
            .collect()
    }

    /// The rows as versions, with their kinds.
    pub(super) fn versions(
        &self,
        rows: &ClauseRows,
        strategy: UpdateStrategy,
    ) -> Result<(RecordBatch, Int8Array)> {
        let schema = self.schema();
        let mut columns: Vec<_> =
            (0..schema.fields.len()).map(|column| rows.value(schema, column)).collect();
        let mut kind = RowKind::UpdateAfter;
        if rows.action == Action::Delete {
            kind = RowKind::Delete;
            let kept = self.kept_on_delete(strategy);
            for (_, values) in
                columns.iter_mut().enumerate().filter(|(column, _)| !kept.contains(column))
            {
                *values = new_null_array(values.data_type(), values.len());
            }
        }
        Ok((batch_of(columns)?, Int8Array::from_value(kind.code(), rows.len())))
    }

    /// Why one of these rows cannot be stored as a version, though the table's options allow it.
    pub(super) fn row_obstacle(&self, rows: &ClauseRows) -> Result<Option<Obstacle>> {
        if rows.action == Action::Delete {
            let reason = "a row has no value in the sequence group that removes records";
            return Ok(self
                .lacks_removing_sequence(rows)
                .then_some(Obstacle { change: RowChange::Delete, reason }));
        }
        if let Some(column) = self.lowered_sequence(rows)? {
            return Ok(Some(Obstacle {
                change: RowChange::Update(column),
                reason: "the 'sequence.field' would go back",
            }));
        }
        if self.config().merge_engine != MergeEngine::PartialUpdate {
            return Ok(None);
        }
        let mut with_nulls = rows.new.iter().filter(|(_, new)| new.null_count() > 0);
        let erased = with_nulls.find(|(column, new)| {
            (0..rows.len()).any(|row| new.is_null(row) && rows.old[column].is_valid(row))
        });
        Ok(erased.map(|(&column, _)| Obstacle {
            change: RowChange::Update(column),
            reason: "partial-update skips a NULL",
        }))
    }

    fn lacks_removing_sequence(&self, rows: &ClauseRows) -> bool {
        let groups = self.config().sequence_groups.iter().filter(|group| group.removes_record);
        let columns = self.positions(groups.flat_map(|group| &group.sequence));
        !columns.is_empty()
            && (0..rows.len()).any(|row| columns.iter().all(|column| rows.old[column].is_null(row)))
    }

    /// The first sequence column that puts some new row before its old one.
    fn lowered_sequence(&self, rows: &ClauseRows) -> Result<Option<usize>> {
        let options =
            SortOptions { descending: self.config().sequence_descending, nulls_first: true };
        let mut comparators = vec![];
        for column in self.positions(&self.config().sequence_fields) {
            if let Some(new) = rows.new.get(&column) {
                comparators.push((column, make_comparator(new, &rows.old[&column], options)?));
            }
        }
        Ok((0..rows.len()).find_map(|row| {
            let (column, compare) =
                comparators.iter().find(|(_, compare)| compare(row, row).is_ne())?;
            compare(row, row).is_lt().then_some(*column)
        }))
    }
}
