//! PostgreSQL logs no DDL, so we find one by comparing a table's entries in the catalogs with
//! earlier ones.

use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;

use super::dictionary::{DescribedRelation, TreeMember};

/// The facts about a table that change when a DDL alters its rows without logging them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    membership: Option<String>,
    /// In the order of their numbers, dropped ones included.
    columns: Vec<ColumnFingerprint>,
    keys: Vec<u32>,
    /// The table, then its partitions.
    members: Vec<MemberFingerprint>,
}

/// A column's name, type OID, kind of generation, version, and `Attribute::spelling`. A dropped
/// column keeps its name here until the log has been read past the drop.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct ColumnFingerprint(Option<String>, u32, String, String, Option<i32>);

/// A table's or partition's OID, its file, and when it was attached. The file is 0 for a partition
/// that only the log has shown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct MemberFingerprint(u32, u32, Option<String>);

impl MemberFingerprint {
    fn of(member: &TreeMember) -> Self {
        Self(member.oid, member.file, member.attached.clone())
    }
}

impl Fingerprint {
    pub fn of(table: &DescribedRelation) -> Self {
        let columns = table.attributes.iter().map(|attribute| {
            let (column, generated) = (&attribute.column, attribute.generated.clone());
            let name = (!attribute.is_dropped).then(|| column.name.clone());
            ColumnFingerprint(
                name,
                column.type_oid,
                generated,
                attribute.version.clone(),
                attribute.spelling,
            )
        });
        Self {
            membership: table.membership.clone(),
            columns: columns.collect(),
            keys: table.keys().map(|index| index.oid).collect(),
            members: table.members.iter().map(MemberFingerprint::of).collect(),
        }
    }

    /// Keeps the names of the columns that were dropped since `earlier`. One may be added again
    /// before the log is read as far as its drop, and the sync would then never see it gone.
    pub fn with_names_of(mut self, earlier: Option<&Self>) -> Self {
        for (column, known) in
            self.columns.iter_mut().zip(earlier.iter().flat_map(|it| &it.columns))
        {
            column.0 = column.0.take().or_else(|| known.0.clone());
        }
        self
    }

    /// Remembers a partition that had rows, in case it is gone before the next poll.
    pub fn note_partition(&mut self, oid: u32) {
        if self.members.iter().all(|member| member.0 != oid) {
            self.members.push(MemberFingerprint(oid, 0, None));
        }
    }

    /// Why the table may hold other rows now than the log has shown.
    pub fn unlogged(&self, table: &DescribedRelation) -> Option<&'static str> {
        let now = Self::of(table);
        if self.members.first().map(|member| member.0) != Some(table.oid) {
            return Some("another table has taken its name");
        }
        // A table that was not published before has just been added in order to be read, so it
        // needs no further repair.
        if self.membership.is_some() && self.membership != now.membership {
            return Some("it left its publication, or that was altered");
        }
        if !self.keys.iter().all(|key| now.keys.contains(key)) {
            return Some("its key was dropped");
        }
        self.changed_partitions(table).or_else(|| self.changed_columns(&now, table))
    }

    fn changed_partitions(&self, table: &DescribedRelation) -> Option<&'static str> {
        let has_gone =
            |known: &MemberFingerprint| table.members.iter().all(|member| member.oid != known.0);
        let is_accounted_for = |member: &TreeMember| {
            self.members.contains(&MemberFingerprint::of(member))
                || member.was_born_attached
                    && self.members.iter().all(|known| known.0 != member.oid || known.2.is_none())
        };
        (self.members.iter().any(has_gone) || !table.members.iter().skip(1).all(is_accounted_for))
            .then_some("a partition was attached, detached, dropped, truncated or rewritten")
    }

    fn changed_columns(&self, now: &Self, table: &DescribedRelation) -> Option<&'static str> {
        let is_text = |oid: u32| [Type::TEXT.oid(), Type::VARCHAR.oid()].contains(&oid);
        for (ColumnFingerprint(name, kind, generated, _, spelling), new) in
            self.columns.iter().zip(&now.columns)
        {
            let ColumnFingerprint(Some(new_name), new_kind, new_generated, _, new_spelling) = new
            else {
                continue;
            };
            if name.as_ref() != Some(new_name) {
                return Some("a column was renamed");
            } else if kind != new_kind && !(is_text(*kind) && is_text(*new_kind))
                || generated != new_generated
            {
                return Some("a column's type was changed");
            } else if spelling != new_spelling {
                return Some("the labels or fields of a column's type were changed");
            }
        }
        for added in table.attributes.iter().skip(self.columns.len()) {
            let had_name =
                self.columns.iter().any(|column| column.0.as_ref() == Some(&added.column.name));
            if added.is_dropped || had_name {
                return Some("a column was dropped and added again, or added and dropped");
            } else if added.is_filled {
                return Some("a column was added with a value in every row");
            }
        }
        // A new file alone needs no repair: TRUNCATE is logged, and VACUUM FULL keeps the rows. It
        // does if a column was altered too, or if the table may have been UNLOGGED for a while,
        // which only a publication of whole schemas allows.
        let may_have_been_unlogged =
            now.membership.as_ref().is_some_and(|membership| membership.ends_with('/'));
        let is_rewritten = self.members.first() != now.members.first();
        (is_rewritten && (self.columns != now.columns || may_have_been_unlogged))
            .then_some("an ALTER rewrote its rows")
    }
}
