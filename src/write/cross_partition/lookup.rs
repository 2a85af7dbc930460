//! Finds the buckets in which some keys have a row (`IndexBootstrap`). It reads key columns only,
//! and of those only the files and pages whose bounds allow one of the keys.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::row::RowConverter;
use datafusion::common::{HashMap, Result};
use datafusion::execution::TaskContext;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use crate::merge::sort::key_converter;
use crate::read::{self, ReadRequest, ScanColumn};
use crate::table::Table;
use crate::table::split::Split;
use crate::write::files::memory_limit;

/// Under a memory limit, one bucket is read at a time for each this many bytes.
const MEMORY_PER_READ: usize = 256 << 20;

pub struct FoundKeys {
    /// For each wanted row, the number of its key among the distinct ones.
    pub key_of_row: Vec<u32>,
    pub distinct_keys: usize,
    /// For each split, the keys that have a row in it.
    pub keys_of_split: Vec<Vec<u32>>,
}

/// `wanted` has the columns of the primary key.
pub async fn find(
    table: &Table,
    splits: Vec<Split>,
    wanted: &[ArrayRef],
    context: &Arc<TaskContext>,
) -> Result<FoundKeys> {
    let converter = key_converter(wanted)?;
    let encoded = converter.convert_columns(wanted)?;
    let mut numbers: HashMap<&[u8], u32> = HashMap::default();
    let number = |row: usize| {
        let next = numbers.len() as u32;
        *numbers.entry(encoded.row(row).data()).or_insert(next)
    };
    let key_of_row = (0..encoded.num_rows()).map(number).collect();

    let fields = table.schema().primary_key_fields();
    let filters = fields.iter().zip(wanted).map(|(field, keys)| read::among(&field.name, keys));
    let request = ReadRequest {
        filters: filters.flatten_ok().try_collect()?,
        ..ReadRequest::new(fields.iter().map(|field| ScanColumn::Field(field.id)).collect())
    };
    let search = |split| keys_in(table, split, request.clone(), &converter, &numbers, context);
    let searches = splits.into_iter().map(search).collect_vec();
    let at_once = (memory_limit(context) / MEMORY_PER_READ)
        .clamp(1, table.config().dynamic_bucket.lookup_parallelism);
    let keys_of_split = stream::iter(searches).buffered(at_once).try_collect().await?;
    Ok(FoundKeys { key_of_row, distinct_keys: numbers.len(), keys_of_split })
}

async fn keys_in(
    table: &Table,
    split: Split,
    request: ReadRequest,
    converter: &RowConverter,
    numbers: &HashMap<&[u8], u32>,
    context: &Arc<TaskContext>,
) -> Result<Vec<u32>> {
    let mut found = Vec::new();
    let mut batches = read::stream(table, split, request, Arc::clone(context)).await?;
    while let Some(batch) = batches.try_next().await? {
        let stored = converter.convert_columns(batch.columns())?;
        found.extend(stored.iter().filter_map(|key| numbers.get(key.data()).copied()));
    }
    Ok(found)
}
