//! Whether planning slows down with the files of a table, and commits with its history.

use crate::report::{Ratio, Target};
use crate::shell::{Cost, Folder, Shell};
use crate::{Result, Scale};

const ROWS_PER_FILE: usize = 10;
const ROWS_PER_COMMIT: usize = 10;

pub fn planning(folder: &Folder, scale: Scale) -> Result<Vec<Ratio>> {
    let files = scale.of(1_000);
    let (few, many) = (plan_lookups(folder, files)?, plan_lookups(folder, files * 10)?);
    let ratio = |which, many: Cost, few: Cost| {
        let label = format!("plan {which} lookup: {} files against {files}", files * 10);
        Ratio::new(label, many.wall_ms, few.wall_ms, "ms").wanted(Target::AtMost(3.0))
    };
    Ok(vec![ratio("a first", many.first, few.first), ratio("a later", many.later, few.later)])
}

struct Lookups {
    /// In a new process, which must read the manifests.
    first: Cost,
    later: Cost,
}

fn plan_lookups(folder: &Folder, files: usize) -> Result<Lookups> {
    let (table, rows) = (format!("files_{files}"), files * ROWS_PER_FILE);
    let mut shell = folder.shell()?;
    let options = format!("'write-only' = 'true', 'target-file-row-num' = '{ROWS_PER_FILE}'");
    create(&mut shell, &table, &options)?;
    shell.run(&format!("INSERT INTO {table} SELECT value, -value FROM range({rows})"))?;
    shell.check(&format!("SELECT count(*) FROM `{table}$files`"), &files.to_string())?;
    shell.check(&format!("SELECT v FROM {table} WHERE k = 42"), "-42")?;

    let mut best = Lookups { first: Cost::WORST, later: Cost::WORST };
    for _ in 0..5 {
        let mut shell = folder.shell()?;
        let mut plan = |key| shell.run(&format!("EXPLAIN SELECT v FROM {table} WHERE k = {key}"));
        best.first.keep_best(plan(rows / 2)?.cost);
        for key in (1..rows).step_by(rows / 10) {
            best.later.keep_best(plan(key)?.cost);
        }
    }
    Ok(best)
}

pub fn commits(folder: &Folder, scale: Scale) -> Result<Vec<Ratio>> {
    let last = scale.of(1_000);
    let compare = |(kind, is_write_only)| {
        let history = |age| History::new(folder, format!("{kind}_{age}"), is_write_only);
        let (mut old, mut young) = (history("old")?, history("young")?);
        for _ in 0..last - 10 {
            old.commit()?;
        }
        // One commit alone would measure the luck of its fsync, so the nine on either side count
        // too. The tables take turns, so that both meet the same noise.
        let (mut late, mut early) = (Vec::new(), Vec::new());
        for _ in 0..19 {
            late.push(old.commit()?.wall_ms);
            early.push(young.commit()?.wall_ms);
        }
        old.check_rows()?;
        let label = format!("commit {last} against commit 10, {kind}");
        Ok(Ratio::new(label, median(late), median(early), "ms").wanted(Target::AtMost(2.0)))
    };
    [("compacting", false), ("write_only", true)].into_iter().map(compare).collect()
}

/// A table that one process commits to, again and again.
struct History {
    shell: Shell,
    table: String,
    commits: usize,
}

impl History {
    fn new(folder: &Folder, table: String, is_write_only: bool) -> Result<Self> {
        let mut shell = folder.shell()?;
        create(&mut shell, &table, &format!("'write-only' = '{is_write_only}'"))?;
        Ok(Self { shell, table, commits: 0 })
    }

    /// Adds new keys from all over the range, so that the files overlap.
    fn commit(&mut self) -> Result<Cost> {
        self.commits += 1;
        let row = |row| format!("({}, {row})", row * 1_000_000 + self.commits);
        let values = (0..ROWS_PER_COMMIT).map(row).collect::<Vec<_>>().join(", ");
        Ok(self.shell.run(&format!("INSERT INTO {} VALUES {values}", self.table))?.cost)
    }

    fn check_rows(&mut self) -> Result<()> {
        let rows = (self.commits * ROWS_PER_COMMIT).to_string();
        self.shell.check(&format!("SELECT count(*) FROM {}", self.table), &rows).map(drop)
    }
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn create(shell: &mut Shell, table: &str, options: &str) -> Result<()> {
    let columns = "k BIGINT, v BIGINT, PRIMARY KEY (k)";
    shell.run(&format!("CREATE TABLE {table} ({columns}) WITH ('bucket' = '1', {options})"))?;
    Ok(())
}
