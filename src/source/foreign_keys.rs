//! Foreign keys whose actions change rows that the log does not show, and how one triggers another.

use std::collections::BTreeSet;
use std::ops::Index;

use super::SourceName;

#[derive(Clone, Debug, PartialEq)]
pub struct ForeignKey {
    pub table: SourceName,
    pub columns: Vec<String>,
    /// One for each column.
    pub collations: Vec<Collation>,
    pub parent: SourceName,
    pub referenced: Vec<String>,
    pub on_delete: Option<ReferentialAction>,
    pub on_update: Option<ReferentialAction>,
    /// Whether the action only finds equal values and deletes or copies them, so that a sync can
    /// replay it.
    pub is_plain: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReferentialAction {
    Cascade,
    SetNull,
}

/// The rule by which the source compares the values of a key's column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Collation {
    /// Equal bytes are equal. This is also the rule for every type that is not text.
    Binary,
    /// As `Binary`, but spaces at the end are ignored.
    Padded,
    /// Printable ASCII is equal whatever its case. Nothing is known of other characters.
    Caseless {
        is_padded: bool,
    },
    Unknown,
}

impl ForeignKey {
    /// Whether an action changes rows of its table, rather than only deleting them.
    pub fn updates_rows(&self) -> bool {
        self.on_delete == Some(ReferentialAction::SetNull) || self.on_update.is_some()
    }

    /// Whether this key's action on its table can set off the action of `next`.
    pub fn sets_off(&self, next: &ForeignKey) -> bool {
        let deletes = self.on_delete == Some(ReferentialAction::Cascade);
        let changes_reference = self.columns.iter().any(|column| next.referenced.contains(column));
        next.parent == self.table
            && (deletes && next.on_delete.is_some()
                || self.updates_rows() && changes_reference && next.on_update.is_some())
    }
}

/// The foreign keys that can change the synced tables. Other types refer to a key by its index
/// here.
#[derive(Debug, Default, PartialEq)]
pub struct ForeignKeys(pub Vec<ForeignKey>);

impl ForeignKeys {
    /// The indexes of the keys that refer to this table.
    pub fn referring_to<'a>(&'a self, parent: &'a SourceName) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(move |key| self[*key].parent == *parent)
    }

    /// The keys whose actions this one can set off, directly or through others.
    pub fn following(&self, key: usize) -> BTreeSet<usize> {
        let (mut found, mut open) = (BTreeSet::new(), vec![key]);
        while let Some(key) = open.pop() {
            let next = (0..self.0.len()).filter(|next| self[key].sets_off(&self[*next]));
            open.extend(next.filter(|next| found.insert(*next)));
        }
        found
    }

    /// The tables whose rows a change to this one can change.
    pub fn descendants(&self, parent: &SourceName) -> BTreeSet<&SourceName> {
        let keys =
            self.referring_to(parent).flat_map(|key| self.following(key).into_iter().chain([key]));
        keys.map(|key| &self[key].table).collect()
    }
}

impl Index<usize> for ForeignKeys {
    type Output = ForeignKey;

    fn index(&self, key: usize) -> &ForeignKey {
        &self.0[key]
    }
}
