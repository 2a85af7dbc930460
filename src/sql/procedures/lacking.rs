//! Paimon's procedures that we do not have, each with what to do instead.

const LACKING: &[(&[&str], &str)] = &[
    (&["merge_into", "data_evolution_merge_into"], "use MERGE INTO"),
    (&["drop_partition"], "use ALTER TABLE … DROP PARTITION"),
    (&["alter_column_default_value"], "use ALTER TABLE … ALTER COLUMN … SET DEFAULT"),
    (&["alter_view_dialect"], "use CREATE OR REPLACE VIEW"),
    (&["purge_files"], "use TRUNCATE TABLE, and then sys.scrub"),
    (&["materialize_deletion_vectors"], "sys.compact rewrites the files that have vectors"),
    (&["clone", "copy", "copy_files"], "use CREATE TABLE … AS SELECT"),
    (
        &["migrate_table", "migrate_database", "migrate_file", "migrate_iceberg_table"],
        "copy the files' rows with CREATE TABLE … AS SELECT",
    ),
    (
        &["rollback_to_as_latest"],
        "use INSERT OVERWRITE … SELECT … VERSION AS OF, or sys.rollback_to",
    ),
    (&["rename_branch"], "tag the branch, and create another from that tag"),
    (&["merge_branch"], "insert the branch's rows, or use sys.fast_forward"),
    (
        &["remove_unexisting_files", "remove_unexisting_manifests"],
        "go back to a whole snapshot with sys.rollback_to",
    ),
    (&["repair_earliest_snapshot"], "a stale hint does no harm here"),
    (
        &["repair", "mark_partition_done"],
        "no metastore or scheduler is told of tables and partitions",
    ),
    (&["create_function", "alter_function", "drop_function"], "a catalog stores no functions here"),
    (
        &["create_global_index", "drop_global_index", "vector_search", "full_text_search"],
        "global indexes are not supported",
    ),
    (&["compact_chain_table"], "chain tables are not supported"),
    (&["reassign_row_id"], "row ids are never reassigned here"),
    (&["query_service"], "start paimon-cli with --serve sql"),
];

pub fn advice(procedure: &str) -> Option<&'static str> {
    LACKING.iter().find(|(names, _)| names.contains(&procedure)).map(|(_, advice)| *advice)
}
