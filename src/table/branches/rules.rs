//! What must stay true between branches: an option names only one that exists, and one has column
//! files only while main keeps other engines out, as they would take those files for orphans.

use datafusion::common::{Result, exec_err, plan_err};
use itertools::Itertools;

use crate::format::paths::MAIN_BRANCH;
use crate::table::Table;

impl Table {
    /// Refuses an ALTER from `before` to this schema that the other branches do not allow.
    pub(in crate::table) async fn check_against_other_branches(&self, before: &Self) -> Result<()> {
        let known = before.config().branches.named().collect_vec();
        for (option, name) in self.config().branches.named().filter(|new| !known.contains(new)) {
            let found = self.on_branch(name).await;
            found.map_err(|error| error.context(format!("cannot set '{option}'")))?;
        }
        if self.branch().is_some()
            && self.schema().fenced
            && !before.schema().fenced
            && !self.on_branch(MAIN_BRANCH).await?.schema().fenced
        {
            return plan_err!(
                "{} cannot have column files while {} has none: alter that first",
                self.name(),
                self.main_name()
            );
        }
        Ok(())
    }

    /// Comes before main is opened to other engines.
    pub async fn check_no_fenced_branch(&self) -> Result<()> {
        let mut fenced = Vec::new();
        for other in self.other_branches().await? {
            let opened = self.find_branch(other.branch_name()).await?;
            if opened.is_some_and(|branch| branch.schema().fenced)
                || other.held_snapshots().await?.iter().any(|snapshot| snapshot.is_fenced())
            {
                fenced.push(other.branch_name().to_owned());
            }
        }
        if !fenced.is_empty() {
            return exec_err!(
                "cannot open {} to other engines: its branches ({}) hold column files: delete them",
                self.name(),
                fenced.join(", ")
            );
        }
        Ok(())
    }
}
