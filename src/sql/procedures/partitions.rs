//! The partitions that a call chooses, by their values, by a condition or by their age.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::execution::SessionState;
use itertools::Itertools;

use super::arguments::{Arguments, pairs};
use crate::format::binary_row::BinaryRow;
use crate::format::fit::fit;
use crate::table::Table;
use crate::table::commit::Overwrite;
use crate::write::dml;

/// `None` if the call leaves none out.
pub async fn chosen(
    table: &Table,
    arguments: &Arguments,
    state: &SessionState,
) -> Result<Option<BTreeSet<BinaryRow>>> {
    let alternatives = |text: &str| text.split(';').map(pairs).collect::<Option<Vec<_>>>();
    let named = arguments.parsed("partitions", "a form such as dt=1,hh=2;dt=3", alternatives)?;
    let (condition, idle_time) =
        (arguments.text("where"), arguments.duration("partition_idle_time")?);
    let named = match named {
        Some(all) => {
            Overwrite::Matching(all.iter().map(|one| partition_values(table, one)).try_collect()?)
        }
        None if condition.is_none() && idle_time.is_none() => return Ok(None),
        None => Overwrite::All,
    };
    let filter = named.filter(table.schema().partition_fields());
    let files = table.live_entries(table.latest_snapshot().await?.as_deref(), &filter).await?;
    // Manifests hold the writer's wall clock.
    let now = table.environment().wall_time().and_utc().timestamp_millis();
    let idle_since = idle_time.map(|time| now - time.as_millis() as i64);
    let idle = files.chunk_by(|a, b| a.id.partition == b.id.partition).filter(|files| {
        idle_since.is_none() || files.iter().all(|entry| entry.file.creation_time <= idle_since)
    });
    let partitions = idle.map(|files| files[0].id.partition.clone()).collect_vec();
    Ok(Some(match condition {
        Some(condition) => meeting(table, partitions, condition, state)?,
        None => partitions.into_iter().collect(),
    }))
}

fn meeting(
    table: &Table,
    partitions: Vec<BinaryRow>,
    condition: &str,
    state: &SessionState,
) -> Result<BTreeSet<BinaryRow>> {
    let fields = table.schema().partition_fields();
    let schema = Arc::new(Schema::new(
        fields.iter().map(|field| field.to_nullable().to_arrow()).collect_vec(),
    ));
    let columns = DFSchema::try_from(Arc::clone(&schema))?;
    let condition = state.create_logical_expr(condition, &columns).map_err(|error| {
        error.context(format!(
            "where takes a condition on the partition columns of {}",
            table.name()
        ))
    })?;
    let condition = dml::compile(&condition.is_true(), &Arc::new(columns), state)?;
    if partitions.is_empty() {
        return Ok(BTreeSet::new());
    }
    let column = |(index, field)| {
        ScalarValue::iter_to_array(
            partitions.iter().map(|row| row.value(index, field)).collect::<Result<Vec<_>>>()?,
        )
    };
    let size = RecordBatchOptions::new().with_row_count(Some(partitions.len()));
    let values = RecordBatch::try_new_with_options(
        schema,
        fields.iter().enumerate().map(column).try_collect()?,
        &size,
    )?;
    let met = condition.evaluate(&values)?.into_array(partitions.len())?;
    Ok(partitions
        .into_iter()
        .zip(met.as_boolean().values())
        .filter_map(|(row, met)| met.then_some(row))
        .collect())
}

fn partition_values(
    table: &Table,
    pairs: &[(String, String)],
) -> Result<Vec<(usize, ScalarValue)>> {
    let fields = table.schema().partition_fields();
    let value = |(name, text): &(String, String)| {
        let by_case = || fields.iter().position(|field| field.name.eq_ignore_ascii_case(name));
        let Some(place) = fields.iter().position(|field| field.name == *name).or_else(by_case)
        else {
            return plan_err!("{name} is not a partition column of {}", table.name());
        };
        let text =
            Some(text.as_str()).filter(|text| *text != table.config().partition_default_name);
        let values: ArrayRef = Arc::new(StringArray::from(vec![text]));
        Ok((place, ScalarValue::try_from_array(&fit(&values, &fields[place])?, 0)?))
    };
    pairs.iter().map(value).collect()
}
