//! Files of `sql-tests/`, with the results that they have on one machine.

use datafusion_paimon::slt::Database;
use regex::Regex;
use sqllogictest::{Record, Runner};

use super::Cluster;
use crate::support::lines;

const FILES: [&str; 12] = [
    "merging",
    "merge_engines",
    "deletion_vectors",
    "compaction",
    "alter_columns",
    "alter_types",
    "column_families",
    "update_modes",
    "merge_into",
    "time_functions",
    "text_functions",
    "value_functions",
];

/// Queries of metadata, the few that put the values of subqueries side by side, and IGNORE NULLS.
const MAY_STAY: [&str; 3] = ["it reads no data file", "ScalarSubqueryExec", "a window's FILTER"];

/// The records that fail, and those that would not run wholly on the cluster.
fn failures(cluster: &Cluster, name: &str) -> Vec<String> {
    let lake = cluster.lake();
    let session = lake.session();
    let mut runner = Runner::new(|| std::future::ready(Ok(Database::new(session.clone()))));
    let stays_here = Regex::new("LocalExec: reason=(.*)").unwrap();
    let mut failures = Vec::new();
    for record in sqllogictest::parse_file(format!("sql-tests/{name}.slt")).unwrap() {
        if let Record::Statement { sql, loc, .. } | Record::Query { sql, loc, .. } = &record
            && !sql.contains(';')
            && let Ok(plan) = lake.try_run(&format!("EXPLAIN {sql}"))
            && let Some(found) = stays_here.captures(&lines(&plan).join("\n"))
            && !MAY_STAY.iter().any(|reason| found[1].starts_with(reason))
        {
            failures.push(format!("{loc}: stays here: {}", &found[1]));
        }
        failures.extend(lake.block_on(runner.run_async(record)).err().map(|it| it.to_string()));
    }
    failures
}

#[test]
fn every_record_passes_on_the_executors() {
    let cluster = Cluster::start();
    let failures: Vec<_> = FILES.iter().flat_map(|name| failures(&cluster, name)).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    let reads = ["PaimonScanExec", "MergeOnReadExec", "ColumnUnionExec"];
    for node in reads.iter().chain(&["WriteExec", "ChangeExec", "PatchExec", "CompactExec"]) {
        assert!(cluster.tasks_with(node) > 0, "no executor ran a {node}");
    }
    assert!(cluster.executors.iter().all(|executor| executor.tasks_with("Exec") > 0));
}
