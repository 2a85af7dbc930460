//! What planning costs on S3, in requests.

use std::sync::Arc;

use datafusion::arrow::array::{Int32Array, RecordBatch};
use datafusion_paimon::Rows;

use super::bucket::Bucket;
use super::{catalog, session};
use crate::support::Lake;

/// Manifests pile up and are merged in a cycle, which is shorter than this.
const CYCLE: i32 = 32;

#[test]
fn planning_a_lookup_after_a_thousand_commits_takes_at_most_41_requests() {
    let bucket = Bucket::honouring("if-none-match");
    let writer = Lake::over(bucket.files());
    writer.run("CREATE TABLE t (k INT PRIMARY KEY) WITH ('bucket' = '1', 'write-only' = 'true')");
    let table = writer.block_on(writer.session().table("t")).unwrap();
    let mut counts = Vec::new();
    for key in 1..1000 + CYCLE {
        // Every commit spans the key, so that no manifest can be skipped.
        let batch =
            RecordBatch::try_from_iter([("k", Arc::new(Int32Array::from(vec![key, -key])) as _)]);
        writer.block_on(table.write([Rows::Upsert(batch.unwrap())])).unwrap();
        if key >= 1000 {
            let reader = session(&catalog("s3://lake/warehouse", &bucket.s3_options()));
            reader.run("EXPLAIN SELECT k FROM t WHERE k = 1");
            counts.push(bucket.take_requests().len());
        }
    }
    assert!(counts.iter().all(|count| (1..=41).contains(count)), "{counts:?}");
    println!("{counts:?}");
}
