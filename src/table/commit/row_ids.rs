//! Numbers the rows of new files under `row-tracking.enabled` (`RowTrackingCommitUtils`).

use std::sync::Arc;

use crate::format::manifest::{FileKind, ManifestEntry};

/// Returns the id of the next row after these.
pub(super) fn assign(entries: &mut [ManifestEntry], snapshot_id: i64, mut next_row_id: i64) -> i64 {
    for entry in entries.iter_mut().filter(|entry| entry.kind == FileKind::Add) {
        let file = Arc::make_mut(&mut entry.file);
        if !file.stores_row_ids() {
            file.first_row_id = Some(next_row_id);
            next_row_id += file.row_count;
            (file.min_sequence_number, file.max_sequence_number) = (0, 0);
        }
        for number in [&mut file.min_sequence_number, &mut file.max_sequence_number] {
            if *number == 0 {
                *number = snapshot_id;
            }
        }
    }
    next_row_id
}
