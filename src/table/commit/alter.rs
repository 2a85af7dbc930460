//! Whether files written under one schema may be committed under a later one.

use datafusion::common::Result;

use super::attempt::Attempt;
use super::{ConflictKind, StoredAs};
use crate::format::options::TableConfig;

impl Attempt<'_> {
    /// Refuses files that an ALTER has made wrong since the writer loaded the schema.
    pub(super) fn check_schema(&self) -> Result<()> {
        let (own, latest) = (self.table.schema(), self.latest.schema());
        let altered = |what: String| ConflictKind::Schema.because(format!("{what} meanwhile"));
        if self.adds_column_files() && !(latest.fenced && self.latest.config().uses_column_files())
        {
            return altered(format!("{} stopped using column files", self.table.name()));
        }
        if self.commit.is_barrier() && own.id != latest.id {
            return altered(format!("{} was altered", self.table.name()));
        }
        let writes = self.changes.values().any(|change| change.new_files().next().is_some());
        let statement = self.commit.statement();
        if own.id == latest.id || !writes && statement.is_none() {
            return Ok(());
        }
        self.latest.check_writable()?;
        if own.is_keyed() != latest.is_keyed() {
            return altered(format!("{} was given a primary key", self.table.name()));
        }
        if let Some(option) = changed_option(self.table.config(), self.latest.config()) {
            return altered(format!("the option {option} was changed"));
        }
        let only_patches = self.changes.values().flat_map(|c| &c.added).all(|f| f.is_column_file());
        let is_used = |id| match statement
            .filter(|reads| reads.stored_as == StoredAs::Patch && only_patches)
        {
            Some(reads) => reads.read.contains(&id) || reads.written.contains(&id),
            None => true,
        };
        for field in own.fields.iter().filter(|field| is_used(field.id)) {
            let change = match latest.field_by_id(field.id) {
                None => "dropped",
                Some(now) if now.data_type.kind != field.data_type.kind => "retyped",
                Some(now) if field.data_type.nullable && !now.data_type.nullable => "made NOT NULL",
                Some(_) => continue,
            };
            return altered(format!("the column {} was {change}", field.name));
        }
        Ok(())
    }
}

/// An option that decides where rows go or how they merge, and that differs.
fn changed_option(old: &TableConfig, new: &TableConfig) -> Option<&'static str> {
    // A new column gets an aggregate too, but no file of the writer has that column.
    let refolded =
        old.aggregates.iter().any(|(id, f)| new.aggregates.get(id).is_some_and(|g| f != g));
    // Each partition then keeps its own count until it is rescaled.
    let both_grow = old.bucket_growth_size.and(new.bucket_growth_size).is_some();
    let options = [
        ("bucket", old.bucket_mode != new.bucket_mode && !both_grow),
        ("bucket-key", old.bucket_key != new.bucket_key),
        ("merge-engine", old.merge_engine != new.merge_engine),
        ("sequence.field", old.sequence_fields != new.sequence_fields),
        ("aggregate-function", refolded),
        ("changelog-producer", old.changelog_producer != new.changelog_producer),
        ("deletion-vectors.enabled", old.deletion_vectors != new.deletion_vectors),
        ("data-file.path-directory", old.files.data_directory != new.files.data_directory),
        ("partition.default-name", old.partition_default_name != new.partition_default_name),
        ("partition.legacy-name", old.partition_legacy_name != new.partition_legacy_name),
    ];
    options.into_iter().find_map(|(name, differs)| differs.then_some(name))
}
