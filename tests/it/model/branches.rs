//! Random writes and cleanups on several branches of one table. None may take a file from another.

use std::collections::BTreeMap;

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::support::{Lake, lines};

const STEPS: usize = 40;

type Rows = BTreeMap<u8, usize>;

struct Run {
    lake: Lake,
    random: StdRng,
    script: Vec<String>,
    branches: BTreeMap<String, Rows>,
    /// No name is used twice, so it stands for the same rows on every branch that has it.
    tags: BTreeMap<String, Rows>,
}

impl Run {
    fn rows(&self, sql: &str) -> Vec<String> {
        let script = &self.script;
        lines(&self.lake.try_run(sql).unwrap_or_else(|e| panic!("{sql}: {e} after {script:#?}")))
    }

    fn any_branch(&mut self) -> String {
        self.branches.keys().collect_vec().choose(&mut self.random).unwrap().to_string()
    }

    /// Changes the model, and returns the SQL that does the same, if the step is possible now.
    fn draw(&mut self) -> Option<String> {
        let (branch, other, now) = (self.any_branch(), self.any_branch(), self.script.len());
        let table = format!("t$branch_{branch}");
        let tags = self.rows(&format!("SELECT tag_name FROM {table}$tags"));
        let (tag, key) = (tags.choose(&mut self.random), self.random.random_range(0..5));
        let has_snapshots =
            |name: &str| !self.rows(&format!("SELECT 1 FROM t$branch_{name}$snapshots")).is_empty();
        let (can_tag, can_branch) = (has_snapshots(&branch), self.branches.len() < 4);
        let can_forward = other != "main" && other != branch && has_snapshots(&other);
        let rows = self.branches.get_mut(&branch).unwrap();
        Some(match self.random.random_range(0..20) {
            choice @ 0..6 => {
                rows.retain(|_, _| choice > 0);
                rows.insert(key, now);
                let verb = if choice > 0 { "INTO" } else { "OVERWRITE" };
                format!("INSERT {verb} {table} (k, v) VALUES ({key}, {now})")
            }
            6 => format!("CALL sys.compact('{table}')"),
            7..10 => format!("CALL sys.expire_snapshots('{table}', {})", 1 + key % 2),
            10..12 if can_tag => {
                self.tags.insert(format!("tag{now}"), rows.clone());
                format!("CALL sys.create_tag('{table}', 'tag{now}')")
            }
            12 => format!("CALL sys.delete_tag('{table}', '{}')", tag?),
            13..15 if can_branch => {
                let rows = tag.map_or(Rows::new(), |tag| self.tags[tag].clone());
                self.branches.insert(format!("b{now}"), rows);
                format!("CALL sys.create_branch('{table}', 'b{now}', '{}')", tag.map_or("", |t| t))
            }
            15 if branch != "main" => {
                self.branches.remove(&branch);
                format!("CALL sys.delete_branch('t', '{branch}')")
            }
            16..18 if can_forward => {
                self.branches.insert(branch, self.branches[&other].clone());
                format!("CALL sys.fast_forward('{table}', '{other}')")
            }
            18 => {
                rows.clone_from(&self.tags[tag?]);
                format!("CALL sys.rollback_to('{table}', '{}')", tag?)
            }
            19 => format!("ALTER TABLE {table} ADD c{now} INT FIRST"),
            _ => return None,
        })
    }

    fn check(&self) {
        let has = |from: String, rows: &Rows| {
            let expected = rows.iter().map(|(k, v)| format!("{k} {v}")).collect_vec();
            let found = self.rows(&format!("SELECT k, v FROM {from} ORDER BY k"));
            assert_eq!(found, expected, "{from} after {:#?}", self.script);
        };
        for (branch, rows) in &self.branches {
            let table = format!("t$branch_{branch}");
            has(table.clone(), rows);
            for tag in self.rows(&format!("SELECT tag_name FROM {table}$tags")) {
                has(format!("{table} VERSION AS OF '{tag}'"), &self.tags[&tag]);
            }
            // The files of the oldest snapshot, and the changelog of all the later ones.
            let ids = self.rows(&format!("SELECT snapshot_id FROM {table}$snapshots ORDER BY 1"));
            if let [first, .., last] = &ids[..] {
                self.rows(&format!("SELECT * FROM {table} VERSION AS OF {first}"));
                let mode = if self.script[0].contains("changelog") { "changelog" } else { "delta" };
                let range = format!(
                    "'incremental-between' = '{first},{last}', 'incremental-between-scan-mode' = '{mode}'"
                );
                self.rows(&format!("SELECT * FROM {table}$audit_log /*+ OPTIONS({range}) */"));
            }
        }
    }
}

#[test]
fn every_branch_keeps_its_rows_whatever_happens_to_the_others() {
    let cases = std::env::var("PROPTEST_CASES").map_or(3, |cases| cases.parse().unwrap());
    for seed in 0..cases {
        let layout = ["'changelog-producer' = 'input'", "'deletion-vectors.enabled' = 'true'"];
        let create =
            format!("CREATE TABLE t (k INT PRIMARY KEY, v INT) WITH ({})", layout[seed % 2]);
        let mut run = Run {
            lake: Lake::new(),
            random: StdRng::seed_from_u64(seed as u64),
            script: vec![create],
            branches: BTreeMap::from([("main".to_owned(), Rows::new())]),
            tags: BTreeMap::new(),
        };
        run.rows(&run.script[0]);
        while run.script.len() < STEPS {
            let Some(statement) = run.draw() else { continue };
            run.script.push(statement.clone());
            run.rows(&statement);
            if statement.starts_with("CALL") && !statement.contains("create_") {
                // Another session has no manifest in its cache that the store has lost.
                run.lake = run.lake.reopen();
                run.check();
            }
        }
        let (branch, now) = (run.any_branch(), chrono::Utc::now().to_rfc3339());
        run.rows(&format!("CALL sys.remove_orphan_files('t$branch_{branch}', '{now}')"));
        run.lake = run.lake.reopen();
        run.check();
    }
}
