//! Remembers which keys a target's writer holds, so that a lookup flushes it only if it must.

use std::collections::HashSet;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::row::Rows as Keys;
use datafusion::common::Result;
use itertools::Itertools;
use twox_hash::XxHash64;

use crate::format::schema::TableSchema;
use crate::merge::sort::key_converter;

/// Past this many keys, any key may be among the uncommitted rows.
const MAX_REMEMBERED_KEYS: usize = 1 << 20;

/// Hashes of the keys that a target has written since its last commit.
#[derive(Default)]
pub struct Uncommitted {
    hashes: HashSet<u64>,
    has_unknown_keys: bool,
}

impl Uncommitted {
    /// Without `remember`, notes only that there are rows.
    pub fn note(
        &mut self,
        schema: &TableSchema,
        batch: &RecordBatch,
        remember: bool,
    ) -> Result<()> {
        self.has_unknown_keys |=
            !remember || !schema.is_keyed() || self.hashes.len() > MAX_REMEMBERED_KEYS;
        if !self.has_unknown_keys {
            self.hashes.extend(
                keys_of(batch, &schema.primary_keys)?
                    .iter()
                    .map(|key| XxHash64::oneshot(0, key.data())),
            );
        }
        Ok(())
    }

    pub fn may_hold<'a>(&self, mut keys: impl Iterator<Item = &'a [u8]>) -> bool {
        keys.any(|key| self.has_unknown_keys || self.hashes.contains(&XxHash64::oneshot(0, key)))
    }
}

pub fn keys_of(batch: &RecordBatch, names: &[String]) -> Result<Keys> {
    let columns = names.iter().filter_map(|name| batch.column_by_name(name).cloned()).collect_vec();
    Ok(key_converter(&columns)?.convert_columns(&columns)?)
}
