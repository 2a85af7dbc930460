//! What keeps a table from being synced. Publishing some tables would make the application's own
//! updates fail.

use itertools::Itertools;

use super::connect::quote_table;
use super::dictionary::DescribedRelation;
use super::publication::Publication;
use crate::source::database::SyncObstacle;

impl DescribedRelation {
    /// `is_named` tells a table that the statement names from one that a pattern matches.
    pub fn obstacle(&self, publication: &Publication, is_named: bool) -> Option<SyncObstacle> {
        let (name, table, leave_out) =
            (&self.name, quote_table(&self.name), "or leave it out with EXCLUDING TABLE");
        let primary = self.indexes.iter().find(|index| index.is_primary);
        let cause = if primary.is_some_and(|index| !index.is_immediate) {
            // Two rows may share such a key for a while, and the target would keep only one.
            format!(
                "because its primary key is DEFERRABLE: create the key again without that, {leave_out}"
            )
        } else if let Some(cause) = self.breaks_updates(publication) {
            if primary.is_none() {
                return Some(SyncObstacle::Unsuited(format!("cannot sync {name}, {cause}")));
            }
            cause
        } else if !self.is_readable {
            format!("which we may not read: GRANT SELECT ON {table} and USAGE on its schema")
        } else if self.hides_rows {
            "of which row-level security hides rows: that takes ALTER ROLE ... BYPASSRLS".into()
        } else if let Some(member) =
            self.members.iter().find(|member| !member.is_logged).map(|member| &member.name)
        {
            format!(
                "because the changes of {member} are not logged: run ALTER TABLE {member} SET LOGGED, {leave_out}"
            )
        } else if is_named && !self.heirs.is_empty() {
            let pattern = [&name.table]
                .into_iter()
                .chain(&self.heirs)
                .map(|name| regex::escape(name))
                .join("|");
            format!(
                "of which a query also shows the rows of {}: name the source `{pattern}` to merge them, or use AS DATABASE",
                self.heirs.join(", ")
            )
        } else if self.is_filtered
            || publication.is_partial
            || self.is_partitioned && !publication.is_by_root
        {
            format!(
                "because the publication {} leaves out changes of it: it must publish insert, update, \
                 delete and truncate, have publish_via_partition_root, and filter no row or column",
                publication.name
            )
        } else if self.membership.is_none() && !(self.is_owned && publication.is_ours_to_change) {
            format!(
                "because adding it to the publication {} takes a primary server, owning the table and \
                 GRANT CREATE ON DATABASE. Or have its owner run CREATE PUBLICATION p FOR TABLE {table} \
                 WITH (publish_via_partition_root), and set 'publication.name' = 'p'",
                publication.name
            )
        } else {
            return None;
        };
        Some(SyncObstacle::Faulty(format!("cannot sync {name}, {cause}")))
    }

    /// Why the server would refuse the table's updates and deletes if it were published.
    pub fn breaks_updates(&self, publication: &Publication) -> Option<String> {
        let mut members =
            self.members.iter().enumerate().filter(|(at, member)| *at == 0 || member.holds_rows);
        if let Some((_, member)) = members.find(|(_, member)| !member.has_identity) {
            return Some(format!(
                "because the log would not identify the old rows of {0}: run ALTER TABLE {0} REPLICA IDENTITY FULL",
                member.name
            ));
        }
        let is_full = self.members.iter().any(|member| member.is_full);
        let mut unsent = self.attributes.iter().filter(|attribute| {
            !attribute.is_dropped
                && (attribute.generated == "v"
                    || attribute.generated == "s" && !publication.has_generated)
        });
        let unsent = unsent.next().filter(|_| is_full && publication.checks_generated)?;
        Some(format!(
            "whose replica identity FULL includes the generated column {}, which the publication {} \
             does not send: give the table REPLICA IDENTITY DEFAULT, or for a stored column, the \
             publication publish_generated_columns = stored",
            unsent.column.name, publication.name
        ))
    }

    pub fn remark(&self) -> Option<String> {
        let heirs = self.heirs.join(", ");
        (!heirs.is_empty()).then(|| {
            format!("only its own rows: those of {heirs} are synced under their own names")
        })
    }
}
