//! `'sync.consistent-reads'`: has a statement read the targets of each sync as of one source
//! position.
//!
//! A cut lists the snapshots that a sync's targets had at one position. The statement takes the
//! newest cut that has all the targets that it reads. Tables with a version of their own, and
//! tables that no sync writes, are read as always.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{Result, exec_err};
use datafusion::datasource::{ViewTable, provider_as_source, source_as_provider};
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;

use crate::provider::table::PaimonTable;
use crate::sql::names::exactly;
use crate::sql::{Engine, syncs};
use crate::sync::reporter;
use crate::sync::status::Status;
use crate::table::Table;

type SharedProvider = Arc<dyn TableProvider>;
/// The tables that syncs write, by their catalog's location and database, and then by name.
type SyncTargets = BTreeMap<(String, String), BTreeMap<String, Table>>;

pub async fn pin(engine: &Engine, providers: Vec<&mut SharedProvider>) -> Result<()> {
    let mut targets = SyncTargets::new();
    providers.iter().try_for_each(|provider| gather(provider, &mut targets))?;
    for ((location, database), tables) in &mut targets {
        let statuses = statuses(engine, location, database).await?;
        let mut by_sync = BTreeMap::<_, BTreeSet<_>>::new();
        for name in tables.keys() {
            let Some(index) = statuses.iter().position(|status| status.targets.contains_key(name))
            else {
                return exec_err!(
                    "no sync has said which position {database}.{name} is at: run its sync"
                );
            };
            by_sync.entry(index).or_default().insert(name.clone());
        }
        for (index, mut names) in by_sync {
            let status = &statuses[index];
            names.retain(|name| !matches!(&*status.targets[name].state, "dropped" | "ended"));
            let versions =
                |cut: &crate::sync::Cut| names.iter().map(|name| cut.version_of(name)).collect();
            let versions: Option<Vec<_>> = status.cuts.iter().find_map(versions);
            let Some(versions) = versions.or(names.is_empty().then(Vec::new)) else {
                let states = names
                    .iter()
                    .map(|name| format!("{database}.{name} is {}", status.targets[name].state));
                return exec_err!(
                    "these tables have not yet been at one source position together, so try again later: {}",
                    states.format(", ")
                );
            };
            for (name, version) in names.iter().zip(versions) {
                let snapshot = version.snapshot_in(&tables[name]).await?;
                tables.insert(name.clone(), tables[name].pinned_to(snapshot)?);
            }
        }
    }
    for provider in providers {
        *provider = replace(provider, &targets)?;
    }
    Ok(())
}

/// The statuses of a database's syncs. Running syncs come first, since the stored copies lag.
async fn statuses(engine: &Engine, location: &str, database: &str) -> Result<Vec<Status>> {
    let (mut running, mut stored) = (Vec::new(), None);
    for name in engine.catalog_names() {
        let place = engine.place(&[exactly(&name), exactly(database)])?;
        if let Some(catalog) = place.paimon().ok().filter(|it| it.stored().location() == location) {
            running.extend(
                syncs::running(engine, &name).into_iter().filter(|it| it.database == database),
            );
            if stored.is_none() {
                stored = Some(reporter::stored(catalog.stored(), database).await?);
            }
        }
    }
    Ok(running.into_iter().chain(stored.unwrap_or_default()).collect())
}

fn target_of(provider: &SharedProvider) -> Option<((String, String), &Table)> {
    let table = provider.downcast_ref::<PaimonTable>()?.table();
    let config = table.config();
    let place = (table.storage().catalog_location().to_owned(), table.name().database.clone());
    (config.sync.source.is_some() && config.scan.travel.is_none()).then_some((place, table))
}

fn gather(provider: &SharedProvider, targets: &mut SyncTargets) -> Result<()> {
    if let Some((place, table)) = target_of(provider) {
        targets.entry(place).or_default().insert(table.name().table.clone(), table.clone());
    }
    let Some(view) = provider.downcast_ref::<ViewTable>() else { return Ok(()) };
    let gathered = view.logical_plan().apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            gather(&source_as_provider(&scan.source)?, targets)?;
        }
        Ok(TreeNodeRecursion::Continue)
    });
    gathered.map(drop)
}

fn replace(provider: &SharedProvider, targets: &SyncTargets) -> Result<SharedProvider> {
    if let Some((place, table)) = target_of(provider) {
        // Each mention keeps its own schema and hints.
        let pinned = targets[&place][&table.name().table].pinned_snapshot();
        let table = pinned.map_or(Ok(table.clone()), |snapshot| table.pinned_to(snapshot))?;
        return Ok(Arc::new(PaimonTable::new(table)));
    }
    let Some(view) = provider.downcast_ref::<ViewTable>() else { return Ok(Arc::clone(provider)) };
    let plan = view.logical_plan().clone().transform_up_with_subqueries(|node| {
        let LogicalPlan::TableScan(mut scan) = node else { return Ok(Transformed::no(node)) };
        scan.source = provider_as_source(replace(&source_as_provider(&scan.source)?, targets)?);
        Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
    });
    Ok(Arc::new(ViewTable::new(plan?.data, view.definition().cloned())))
}
