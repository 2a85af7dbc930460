//! Which rows `record-level.expire-time` lets a compaction drop (`RecordLevelExpire`).
//!
//! Only a merge of all runs drops any. Otherwise an older version of the key would show again.

use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Expr, ident, lit};
use futures::TryStreamExt;

use super::BucketCompaction;
use crate::format::types::TypeKind;
use crate::read::ReadRequest;
use crate::table::Table;
use crate::table::split::FileGroup;

/// A BIGINT from here on counts milliseconds.
const FIRST_MILLIS: i64 = 1_000_000_000_000;

/// True for a row that has expired by now. `None` if no row can have.
pub fn condition(table: &Table) -> Option<Expr> {
    let expiry = table.config().row_expiry?;
    let field = table.schema().field_by_id(expiry.time_field)?;
    let (time, seconds) =
        (ident(&field.name), table.environment().millis_ago(expiry.lifetime) / 1000);
    Some(match field.data_type.kind {
        TypeKind::Int => time.lt(lit(i32::try_from(seconds).ok()?)),
        TypeKind::BigInt => {
            let in_millis =
                time.clone().gt_eq(lit(FIRST_MILLIS)).and(time.clone().lt(lit(seconds * 1000)));
            time.lt(lit(seconds)).or(in_millis)
        }
        _ => {
            let cutoff = ScalarValue::TimestampSecond(Some(seconds), Some("+00:00".into()));
            time.lt(lit(cutoff.cast_to(&field.data_type.to_arrow()).ok()?))
        }
    })
}

/// The file's statistics usually answer this, without a read.
pub async fn are_in(job: &BucketCompaction, group: &FileGroup, expired: Expr) -> Result<bool> {
    let request = ReadRequest {
        filters: vec![expired],
        limit: Some(1),
        merge: false,
        ..ReadRequest::new(Vec::new())
    };
    let mut rows = job.read(vec![group.clone()], request).await?;
    while let Some(batch) = rows.try_next().await? {
        if batch.num_rows() > 0 {
            return Ok(true);
        }
    }
    Ok(false)
}
