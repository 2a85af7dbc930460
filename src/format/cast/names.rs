//! Matches the fields of a file, or of a ROW in it, to those of its schema.

use datafusion::arrow::datatypes::Fields;
use datafusion::common::{Result, exec_err};
use itertools::Itertools;

pub enum FieldMatch {
    At(usize),
    Absent,
    /// No stored field has the name, but one that the schema does not explain may be the same field
    /// under another name.
    PerhapsRenamed,
}

/// Looks for `name`, which is one of `declared`, among `stored`. A name that differs only in case
/// matches too, since Hive keeps names in lower case and files keep them as they were typed.
pub fn find_field(stored: &[&str], declared: &[&str], name: &str) -> FieldMatch {
    if let Some(position) = stored.iter().position(|other| *other == name) {
        return FieldMatch::At(position);
    }
    let is_like = |left: &str, right: &str| left.to_lowercase() == right.to_lowercase();
    let is_known = |other: &&str| declared.iter().any(|known| is_like(known, other));
    let alike = stored.iter().positions(|other| !declared.contains(other) && is_like(other, name));
    match alike.at_most_one() {
        Ok(Some(position)) => FieldMatch::At(position),
        Ok(None) if stored.iter().all(is_known) && stored.iter().all_unique() => FieldMatch::Absent,
        _ => FieldMatch::PerhapsRenamed,
    }
}

/// The position of a ROW's field among `stored`, or `None` if it reads as NULL.
pub fn find_nested_field(stored: &[&str], declared: &Fields, name: &str) -> Result<Option<usize>> {
    let declared = declared.iter().map(|field| field.name().as_str()).collect_vec();
    match find_field(stored, &declared, name) {
        FieldMatch::At(position) => Ok(Some(position)),
        FieldMatch::Absent => Ok(None),
        FieldMatch::PerhapsRenamed => {
            exec_err!("a ROW has the fields {}, and lacks {name}", stored.join(", "))
        }
    }
}
