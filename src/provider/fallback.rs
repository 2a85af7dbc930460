//! Reads a table together with its `scan.fallback-branch` or `scan.primary-branch`
//! (`FallbackReadFileStoreTable`). A partition comes whole from the first branch with a file in it.

use std::collections::BTreeSet;

use datafusion::catalog::Session;
use datafusion::common::{Result, not_impl_err, plan_err};
use datafusion::physical_plan::union::UnionExec;

use crate::exec::Plan;
use crate::format::options::Fallback;
use crate::format::types::DataField;
use crate::read::{self, ReadRequest};
use crate::table::Table;

/// `request` says what to read of either branch.
pub async fn query(
    table: &Table,
    fallback: &Fallback,
    request: impl Fn(&Table) -> ReadRequest,
    session: &dyn Session,
) -> Result<Plan> {
    let other = open_other(table, fallback).await?;
    let (first, second) = if fallback.comes_first { (&other, table) } else { (table, &other) };
    let (snapshot, wanted) = (first.snapshot().await?, request(second));
    let mut splits =
        read::splits(second, second.snapshot().await?.as_deref(), &wanted.filters, session).await?;
    let partitions: BTreeSet<_> = splits.iter().map(|split| split.id.partition.clone()).collect();
    let files = first.live_entries(snapshot.as_deref(), &partitions).await?;
    let taken: BTreeSet<_> = files.iter().map(|file| &file.id.partition).collect();
    splits.retain(|split| !taken.contains(&split.id.partition));
    UnionExec::try_new(vec![
        read::query(first, snapshot.as_deref(), request(first), session).await?,
        read::plan(second, splits, wanted, session).await?,
    ])
}

async fn open_other(table: &Table, fallback: &Fallback) -> Result<Table> {
    let option = fallback.option();
    if table.config().scan.travel.is_some() {
        return not_impl_err!(
            "a past version of {} cannot be read with its '{option}': add the hint '{option}' = ''",
            table.name()
        );
    }
    let other = table.on_branch(&fallback.branch).await;
    let other = other.map_err(|error| error.context(format!("the option '{option}'")))?;
    let (own, theirs) = (table.schema(), other.schema());
    let fits = |(own, theirs): (&DataField, &DataField)| {
        (&own.name, &own.data_type.kind) == (&theirs.name, &theirs.data_type.kind)
            && (own.data_type.nullable || !theirs.data_type.nullable)
    };
    if own.fields.len() != theirs.fields.len()
        || own.partition_keys != theirs.partition_keys
        || !own.fields.iter().zip(&theirs.fields).all(fits)
    {
        return plan_err!(
            "{} and its '{option}' have different columns: alter {} to match, or reset the option",
            table.name(),
            other.name()
        );
    }
    Ok(other)
}
