//! What must stay true between branches: an option names only one that exists, and one has column
//! files only while main keeps other engines out, as they would take those files for orphans.

use datafusion::common::{Result, exec_err, plan_err};
use itertools::Itertools;

use crate::format::paths::MAIN_BRANCH;
use crate::table::Table;
use crate::table::cleanup::roots::held_snapshots;

/// Refuses an ALTER from `before` to this schema that the other branches do not allow.
pub(in crate::table) async fn check_against_other_branches(
    table: &Table,
    before: &Table,
) -> Result<()> {
    let known = before.config().branches.named().collect_vec();
    for (option, name) in table.config().branches.named().filter(|new| !known.contains(new)) {
        let found = table.on_branch(name).await;
        found.map_err(|error| error.context(format!("cannot set '{option}'")))?;
    }
    if table.branch().is_some()
        && table.schema().fenced
        && !before.schema().fenced
        && !table.on_branch(MAIN_BRANCH).await?.schema().fenced
    {
        return plan_err!(
            "{} cannot have column files while {} has none: alter that first",
            table.name(),
            table.main_name()
        );
    }
    Ok(())
}

/// Comes before main is opened to other engines.
pub async fn check_no_fenced_branch(table: &Table) -> Result<()> {
    let mut fenced = Vec::new();
    for other in table.other_branches().await? {
        let opened = table.find_branch(other.branch_name()).await?;
        if opened.is_some_and(|branch| branch.schema().fenced)
            || held_snapshots(&other).await?.iter().any(|snapshot| snapshot.is_fenced())
        {
            fenced.push(other.branch_name().to_owned());
        }
    }
    if !fenced.is_empty() {
        return exec_err!(
            "cannot open {} to other engines: its branches ({}) hold column files: delete them",
            table.name(),
            fenced.join(", ")
        );
    }
    Ok(())
}
