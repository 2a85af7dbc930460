//! Iceberg readers follow a sync.

use super::*;
use crate::iceberg::assert_agree;

#[test]
#[ignore = "needs pyiceberg and chDB: run scripts/test"]
fn iceberg_readers_see_rows_and_schema_changes() {
    let lake = Lake::new();
    lake.run(
        "CREATE CATALOG events WITH ('type' = 'files', 'path' = 'examples/tour', 'format' = 'canal-json');
         CREATE DATABASE IF NOT EXISTS default WITH ('metadata.iceberg.storage' = 'table-location')
         AS DATABASE events.shop INCLUDING ALL TABLES",
    );
    assert_eq!(lake.rows("SELECT count(*) FROM orders"), ["3"]);
    ["orders", "products"].iter().for_each(|table| assert_agree(&lake, table));
}
