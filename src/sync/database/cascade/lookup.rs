//! Reads from the target the rows that refer to some parents, in the types of its source.

use std::collections::{BTreeMap, HashSet};
use std::iter::zip;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch, new_null_array};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::{conjunction, disjunction};
use datafusion::logical_expr::{Expr, ident, lit};
use futures::TryStreamExt;
use itertools::Itertools;

use super::replay::{Children, KeyMatch, KeyValues, Pool};
use crate::format::schema::TableSchema;
use crate::source::change::{Changes, ColumnValues};
use crate::source::foreign_keys::Collation;
use crate::sync::convert::convert;
use crate::sync::evolve::to_field;
use crate::sync::origin::{DELETED_AT, shard_filter};
use crate::sync::targets::Target;

pub const INCOMPARABLE: &str = "only the source knows which texts are equal under its collation";
/// If the children take more memory than this, the table is repaired instead.
const MOST_BYTES: usize = 128 << 20;
const BYTES_PER_ROW: usize = 256;

/// For each foreign key, the parent keys whose children are wanted.
type Sought = BTreeMap<usize, HashSet<KeyValues>>;

/// The stored children found so far, and the parents that were searched for.
pub struct Lookup<'a> {
    children: &'a Children<'a>,
    logged: &'a Changes,
    /// The stored rows that were found.
    pieces: Vec<Vec<ColumnValues>>,
    bytes: usize,
    done: Sought,
}

impl<'a> Lookup<'a> {
    pub fn new(children: &'a Children, logged: &'a Changes) -> Self {
        let pieces = vec![children.no_rows().columns];
        Self { children, logged, pieces, bytes: 0, done: Sought::new() }
    }

    pub fn pool(&self, state: &SessionState) -> Result<Pool<'a>> {
        let column = |index: usize| {
            ColumnValues::concat(self.pieces.iter().map(|piece| piece[index].clone()).collect())
        };
        let stored = (0..self.children.schema.columns.len()).map(column).try_collect()?;
        Ok(Pool { logged: self.logged, may_refer: self.may_refer(state)?, stored })
    }

    /// A mask of the logged rows that are children of the parents so far, and perhaps others.
    fn may_refer(&self, state: &SessionState) -> Result<BooleanArray> {
        let columns = self.children.schema.columns.iter().zip(&self.logged.columns);
        let batch = RecordBatch::try_from_iter(
            columns.map(|(described, column)| (&described.name, Arc::clone(&column.values))),
        )?;
        let filter = self.filter_of_all(&self.done).unwrap_or(lit(false));
        let filter = state.create_physical_expr(filter, &DFSchema::try_from(batch.schema())?)?;
        Ok(filter.evaluate(&batch)?.into_array(batch.num_rows())?.as_boolean().clone())
    }

    /// Reads the children of the parents that are new, and tells whether any parent was new. The
    /// inner error says why the children cannot be found.
    pub async fn extend(
        &mut self,
        sought: &Sought,
        target: &mut Target,
    ) -> Result<Result<bool, &'static str>> {
        let is_new = |key: &usize, parent: &KeyValues| {
            self.done.get(key).is_none_or(|done| !done.contains(parent))
        };
        let new = sought.iter().map(|(key, all)| {
            (*key, all.iter().filter(|parent| is_new(key, parent)).cloned().collect())
        });
        let new: Sought =
            new.filter(|(_, parents): &(_, HashSet<_>)| !parents.is_empty()).collect();
        let Some(children) = self.filter_of_all(&new) else { return Ok(Ok(false)) };
        let shard = shard_filter(&target.plan, [&self.children.schema.name]);
        let unmarked = target.plan.marks_deletes.then(|| ident(DELETED_AT).is_null());
        let schema = target.table.schema().clone();
        let mut batches =
            target.scan([children].into_iter().chain(shard).chain(unmarked).collect()).await?;
        while let Some(batch) = batches.try_next().await? {
            let Some(wanted) = self.select(&batch, &schema, &new)? else {
                return Ok(Err(INCOMPARABLE));
            };
            if wanted.true_count() > 0 {
                let batch = filter_record_batch(&batch, &wanted)?;
                let all = 0..self.children.schema.columns.len();
                let piece: Vec<_> = all
                    .map(|place| self.in_source_type(&batch, &schema, place).and_then(compacted))
                    .try_collect()?;
                self.bytes +=
                    piece.iter().map(|column| column.values.get_array_memory_size()).sum::<usize>();
                self.bytes += batch.num_rows() * BYTES_PER_ROW;
                self.pieces.push(piece);
            }
            if self.bytes > MOST_BYTES {
                return Ok(Err("it reached very many rows"));
            }
        }
        new.into_iter()
            .for_each(|(key, parents)| self.done.entry(key).or_default().extend(parents));
        Ok(Ok(true))
    }

    fn filter_of_all(&self, sought: &Sought) -> Option<Expr> {
        disjunction(sought.iter().map(|(key, parents)| self.filter(*key, parents)))
    }

    /// A filter that passes the children of `parents`, and perhaps other rows.
    fn filter(&self, key: usize, parents: &HashSet<KeyValues>) -> Expr {
        let columns = self.children.own[&key].iter().zip(self.children.collations(key)).enumerate();
        let exact = columns.filter(|(_, (_, collation))| **collation == Collation::Binary);
        let filters = exact.map(|(index, (place, _))| {
            let values = parents.iter().map(|parent| &parent[index]).unique().cloned().map(lit);
            ident(&self.children.schema.columns[*place].name).in_list(values.collect(), false)
        });
        conjunction(filters).unwrap_or(lit(true))
    }

    /// The children of `new` that no earlier round has found. `None` if a value cannot be compared.
    fn select(
        &self,
        batch: &RecordBatch,
        schema: &TableSchema,
        new: &Sought,
    ) -> Result<Option<BooleanArray>> {
        let (mut is_new, mut is_found) =
            (vec![false; batch.num_rows()], vec![false; batch.num_rows()]);
        for (key, places) in &self.children.own {
            let columns: Vec<_> = places
                .iter()
                .map(|place| self.in_source_type(batch, schema, *place))
                .try_collect()?;
            for row in 0..batch.num_rows() {
                let values =
                    columns.iter().map(|column| ScalarValue::try_from_array(&column.values, row));
                let parent = match self.children.reference(*key, values.try_collect()?) {
                    KeyMatch::To(parent) => parent,
                    KeyMatch::Null => continue,
                    KeyMatch::Incomparable => return Ok(None),
                };
                is_new[row] |= new.get(key).is_some_and(|parents| parents.contains(&parent));
                is_found[row] |=
                    self.done.get(key).is_some_and(|parents| parents.contains(&parent));
            }
        }
        Ok(Some(zip(is_new, is_found).map(|(new, found)| Some(new && !found)).collect()))
    }

    fn in_source_type(
        &self,
        batch: &RecordBatch,
        schema: &TableSchema,
        place: usize,
    ) -> Result<ColumnValues> {
        let column = &self.children.schema.columns[place];
        match schema.field(&column.name).zip(batch.column_by_name(&column.name)) {
            Some((field, values)) => {
                convert(values.clone().into(), &field.data_type.kind, &to_field(column), None)
            }
            None => Ok(new_null_array(&column.data_type.to_arrow(), batch.num_rows()).into()),
        }
    }
}

/// A few strings would otherwise hold on to the pages that they were read from.
fn compacted(mut column: ColumnValues) -> Result<ColumnValues> {
    if let Some(strings) = column.values.as_string_view_opt() {
        column.values = Arc::new(strings.gc());
    }
    Ok(column)
}
