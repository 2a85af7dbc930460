//! Replays the log into the stage, from before its first row was read to past its last.
//!
//! Each key then has its last logged row, or else one that did not change during the read. So the
//! stage equals the source at one place. That fails only for changes that cannot be applied twice.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::Result;

use super::overtaken;
use super::spool::{Spool, SpoolLimit, SpoolReader};
use crate::source::change::{Cascade, Changes, Chunk, Part};
use crate::source::database::ReadSpan;
use crate::source::{Op, SourceName, SourceSchema};
use crate::sync::checkpoint::TableState;
use crate::sync::database::mirror::{Halt, Mirror};

/// A source table as it was read.
pub struct StagedTable {
    pub schema: Arc<SourceSchema>,
    /// `None` for ranges, which may have been read at any time since the spool began.
    pub span: Option<ReadSpan>,
}

pub async fn align(
    stage: &mut Mirror,
    spool: &Arc<Spool>,
    mut limit: SpoolLimit,
    tables: &BTreeMap<SourceName, StagedTable>,
) -> Result<()> {
    let (mut replay, is_keyed) = (SpoolReader::new(spool), stage.target.table.schema().is_keyed());
    while let Some(mut chunk) = replay.next(&mut limit)? {
        let mut parts = Vec::new();
        for part in std::mem::take(&mut chunk.parts) {
            if let Some(read) = tables.get(part.table()) {
                parts.extend(still_to_apply(&chunk, &part, read, is_keyed).map_err(overtaken)?);
            }
        }
        // Nobody reads a stage, so part of a transaction may count as a whole one.
        chunk.ends.extend(chunk.ends.is_empty().then_some(chunk.start));
        chunk.parts = parts;
        stage.resolve_own(&mut chunk).await?;
        match stage.apply(&chunk).await {
            Ok(()) => {}
            Err(Halt::Stopped(cause)) => return Err(overtaken(cause)),
            Err(Halt::Failed(error)) => return Err(error),
        }
        for table in &stage.target.reached.tables {
            if let TableState::Repairing { cause } = &table.state {
                return Err(overtaken(cause.clone()));
            }
        }
    }
    stage.target.commit_earlier().await
}

/// The changes of `part` that the read may have missed. The error says why they cannot safely be
/// replayed.
fn still_to_apply(
    chunk: &Chunk,
    part: &Part,
    read: &StagedTable,
    is_keyed: bool,
) -> Result<Option<Part>, &'static str> {
    let first_after = |offset| {
        (0..chunk.ends.len().max(1))
            .find(|at| chunk.is_after(*at as u32, offset))
            .unwrap_or(usize::MAX)
    };
    let (unsure, unread) = read
        .span
        .as_ref()
        .map_or((0, usize::MAX), |span| (first_after(span.from), first_after(span.to)));
    if let Some(Part::Rows(rows)) = part.within(&(0..unsure))
        && rows.schema.columns.iter().any(|column| read.schema.position_of(&column.name).is_none())
        && !rows.ops.is_empty()
    {
        return Err("its columns changed as it was to be read");
    }
    match part.within(&(unsure..unread)) {
        Some(part)
            if !is_keyed && part.changes().is_some_and(|changes| !changes.ops.is_empty()) =>
        {
            Err("it changed as its snapshot began")
        }
        Some(Part::Rows(rows)) if moves_unsent_value(&rows) => {
            Err("a row with a large value got another key while it was read")
        }
        Some(Part::Cascade(cascade)) if !can_repeat(&cascade) => {
            Err("a foreign key cascaded while it was read")
        }
        _ => Ok(part.within(&(unsure..usize::MAX))),
    }
}

/// Whether an update with an old row, and so perhaps a new key, leaves out a value. The value would
/// be looked up under the old key, where the read may have seen another row.
fn moves_unsent_value(rows: &Changes) -> bool {
    let mut unsent = rows.columns.iter().flat_map(|column| &column.unchanged);
    unsent.any(|row| *row > 0 && rows.ops[*row] == Op::After && rows.ops[row - 1].is_before())
}

/// Whether a cascade can be applied twice. A key change cannot, since another row may have taken
/// the old key. Nor can a delete in a tree: the read may have a row, but not the parent that links
/// it to the deleted one.
fn can_repeat(Cascade { keys, key, parents }: &Cascade) -> bool {
    let is_tree = keys.following(*key).iter().any(|next| keys[*next].table == keys[*key].table);
    parents.ops.iter().all(|op| *op == Op::Delete && !is_tree)
}
