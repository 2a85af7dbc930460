//! Finds the pages of a section's largest run in whose range no other run has a key.
//!
//! All their rows count, so their keys need not be decoded. A table that is updated in one place,
//! or in a few scattered rows, then reads almost like a compacted one.

use std::slice;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::group::OpenGroup;
use super::lookup::has_bounds;
use super::pieces::{Piece, Pieces};
use super::reading::Reading;
use super::scan::{ScanColumn, ScanGroup, ScanSection, rows_of};
use crate::datafile::read::{Grain, Selection, Zones};
use crate::format::types::DataField;
use crate::merge::keys::meets_any;

/// A smaller run has too few pages to skip any.
const MIN_ROWS: usize = 16_384;
/// A group with fewer than one key for this many rows of the largest run leaves many of that run's
/// pages untouched, so its keys are looked at one by one.
const SPARSE: usize = 2048;
/// With more rival groups than this, the search costs more than it is likely to save.
const MAX_RIVALS: usize = 64;

/// Takes the uncontested rows out of `runs`, and returns them.
pub async fn take(
    reading: &Arc<Reading>,
    section: &ScanSection,
    runs: &mut [Pieces],
) -> Result<Vec<Piece>> {
    let largest = section.largest_run();
    let (key, rows) = (reading.scan.schema.key_fields().swap_remove(0), rows_of(largest));
    let rivals = section.runs.iter().filter(|run| !std::ptr::eq(run.as_slice(), largest));
    let rivals: Vec<_> = rivals.flatten().collect();

    let run = section.runs.iter().position(|run| std::ptr::eq(run.as_slice(), largest));
    let Some(run) =
        run.filter(|_| has_bounds(&key) && rows >= MIN_ROWS && rivals.len() <= MAX_RIVALS)
    else {
        return Ok(Vec::new());
    };
    let mut claims = Vec::new();
    for rival in rivals {
        claims.extend(KeyIntervals::of(reading, rival, &key, rival.rows() <= rows / SPARSE).await?);
    }
    let (mut contested, mut uncontested) = (Vec::new(), Vec::new());
    while let Some(mut piece) = runs[run].try_next().await? {
        let extent = piece.selection.extent();
        if !piece.group.group.files.key_file.may_hold_retractions()
            && let Some(zones) = piece.group.zones(&key, &extent, Grain::Pages).await?
        {
            let claimed = claimed(&zones, &claims)?;
            let part = |wanted| piece.selection.and(&zones.select(|zone| claimed[zone] == wanted));
            uncontested.push(Piece { group: Arc::clone(&piece.group), selection: part(false) });
            piece.selection = part(true);
        }
        contested.push(Ok(piece));
    }
    runs[run] = stream::iter(contested).boxed();
    uncontested.retain(|piece| piece.selection.first().is_some());
    Ok(uncontested)
}

/// Sorted intervals of the first key column, which cover some keys of a rival.
struct KeyIntervals {
    starts: ArrayRef,
    ends: ArrayRef,
}

impl KeyIntervals {
    async fn of(
        reading: &Arc<Reading>,
        group: &Arc<ScanGroup>,
        key: &DataField,
        key_by_key: bool,
    ) -> Result<Vec<Self>> {
        if !key_by_key {
            let file = &group.files.key_file;
            let (starts, ends) = (file.min_key.value(0, key)?, file.max_key.value(0, key)?);
            return Ok(vec![Self { starts: starts.to_array()?, ends: ends.to_array()? }]);
        }
        let (open, rows) = (OpenGroup::new(reading, group, true), Selection::all(0..group.rows()));
        let batches = open.read(&[ScanColumn::Field(key.id)], rows, reading.budget).await?;
        let claims = batches.map_ok(|mut batch| {
            let keys = batch.columns.swap_remove(0);
            Self { starts: Arc::clone(&keys), ends: keys }
        });
        claims.try_collect().await
    }
}

fn claimed(zones: &Zones, claims: &[KeyIntervals]) -> Result<Vec<bool>> {
    let (mins, maxes) = (slice::from_ref(&zones.bounds.min), slice::from_ref(&zones.bounds.max));
    let mut claimed = vec![false; zones.ends.len()];
    for claim in claims {
        let met =
            meets_any(mins, maxes, slice::from_ref(&claim.starts), slice::from_ref(&claim.ends))?;
        claimed.iter_mut().zip(met).for_each(|(claimed, is_met)| *claimed |= is_met);
    }
    Ok(claimed)
}
