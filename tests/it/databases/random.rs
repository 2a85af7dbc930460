//! Random DML and DDL, while the sync is killed at random moments. `SEED` picks another history.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use rand::prelude::*;

use super::mirror::{ALL_TABLES, Mirror, table};
use super::server::{Client, Flavor, Server};

on_servers!(mariadb, mysql, postgres: [a_killed_sync_ends_equal_to_the_model]);

const ROUNDS: usize = 12;
const STEPS: usize = 25;
const KEYS: u32 = 12;

type Row = BTreeMap<String, Option<String>>;

/// A target row is the source's row as of its last change: DDL rewrites nothing.
struct History {
    random: StdRng,
    flavor: Flavor,
    source: Client,
    /// The columns of the source, other than `id` and `version`.
    columns: Vec<String>,
    model: BTreeMap<u32, Row>,
    /// Grows with each step, so that no update leaves its row as it was.
    version: u32,
    /// What was committed to a table without a key, where a change that applies twice shows.
    ledger: Vec<String>,
}

impl History {
    fn transact(&mut self) {
        self.source.run(&format!("BEGIN; INSERT INTO ledger VALUES ({})", self.version));
        let version = self.version.to_string();
        for _ in 0..self.random.random_range(1..4) {
            let (change, is_undone) = (self.any_change(), self.random.random_ratio(1, 6));
            self.source.run(&if is_undone {
                format!("SAVEPOINT s; {change}; ROLLBACK TO s")
            } else {
                change
            });
        }
        if self.random.random_ratio(1, 8) {
            self.source.run("ROLLBACK");
        } else {
            self.source.run("COMMIT");
            self.ledger.push(version);
        }
    }

    fn any_change(&mut self) -> String {
        self.version += 1;
        let (id, other, version) =
            (self.random.random_range(0..KEYS), self.random.random_range(0..KEYS), self.version);
        let column = self.columns.choose(&mut self.random).unwrap();
        let value = match (self.random.random_ratio(1, 5), column.starts_with('s')) {
            (true, _) => "NULL".into(),
            (_, true) => format!("'é{version}'"),
            (_, false) => self.random.random::<i16>().to_string(),
        };
        match self.random.random_range(0..6) {
            0 => format!("DELETE FROM t WHERE id = {id}"),
            1 => format!("UPDATE t SET {column} = {value}, version = {version} WHERE id >= {id}"),
            2 => format!(
                "DELETE FROM t WHERE id = {other}; UPDATE t SET id = {other}, version = {version} WHERE id = {id}"
            ),
            _ => format!(
                "DELETE FROM t WHERE id = {id}; INSERT INTO t (id, version, {column}) VALUES ({id}, {version}, {value})"
            ),
        }
    }

    fn redefine(&mut self) {
        let at = self.random.random_range(0..self.columns.len());
        let (old, is_postgres) = (self.columns[at].clone(), self.flavor == Flavor::Postgres);
        let (new, is_text) = (format!("{}{}", &old[..1], self.version), old.starts_with('s'));
        let statement = match self.random.random_range(0..7) {
            0 if self.columns.len() > 2 => {
                format!("ALTER TABLE t DROP {}", self.columns.remove(at))
            }
            1 => {
                self.columns[at] = new.clone();
                format!("ALTER TABLE t RENAME COLUMN {old} TO {new}")
            }
            2 => match if is_text { "VARCHAR(300)" } else { "BIGINT" } {
                wider if is_postgres => format!("ALTER TABLE t ALTER {old} TYPE {wider}"),
                wider => format!("ALTER TABLE t MODIFY {old} {wider} FIRST"),
            },
            3 => "TRUNCATE t".into(),
            4 if !is_postgres => "CREATE TABLE ghost LIKE t; INSERT INTO ghost SELECT * FROM t;
                RENAME TABLE t TO old, ghost TO t; DROP TABLE old; FLUSH BINARY LOGS"
                .into(),
            _ => {
                self.columns.push(new.clone());
                format!(
                    "ALTER TABLE t ADD {new} {} DEFAULT '7'",
                    if is_text { "VARCHAR(9)" } else { "SMALLINT" }
                )
            }
        };
        self.source.run(&statement);
    }

    fn step(&mut self) {
        self.version += 1;
        if self.random.random_ratio(1, 8) {
            self.redefine()
        } else {
            self.transact()
        }
        let names = ["id", "version"]
            .map(String::from)
            .into_iter()
            .chain(self.columns.clone())
            .collect_vec();
        let rows = self.source.run(&format!("SELECT {} FROM t", names.join(", ")));
        let mut before = std::mem::take(&mut self.model);
        for values in rows {
            let id = values[0].as_ref().unwrap().parse().unwrap();
            let row: Row = names.iter().cloned().zip(values).collect();
            let unchanged = before.remove(&id).filter(|old| old["version"] == row["version"]);
            self.model.insert(id, unchanged.unwrap_or(row));
        }
    }

    fn check(&self, mirror: &Mirror) {
        let target = mirror.lake.reopen().run("SELECT * FROM shop.t").remove(0).schema();
        let names = target.fields().iter().map(|field| field.name()).collect_vec();
        let needed = self.model.values().flat_map(Row::keys);
        assert_eq!(needed.filter(|name| !names.contains(name)).collect_vec(), [""; 0]);
        let print = |row: &Row| {
            names
                .iter()
                .map(|name| row.get(*name).and_then(Option::as_deref).unwrap_or("NULL"))
                .join(" ")
        };
        assert_eq!(
            mirror.rows("SELECT * FROM shop.t ORDER BY id"),
            self.model.values().map(print).collect_vec()
        );
        assert_eq!(mirror.rows("SELECT * FROM ledger ORDER BY 1"), self.ledger);
    }
}

fn a_killed_sync_ends_equal_to_the_model(flavor: Flavor) {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let server = Server::start(
        flavor,
        if flavor == Flavor::Postgres { &[] } else { &["binlog-row-metadata=FULL"] },
    );
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    source.run("CREATE TABLE t (id INT PRIMARY KEY, version INT, n0 SMALLINT, s0 VARCHAR(9)); CREATE TABLE ledger (version INT)");
    if flavor == Flavor::Postgres {
        source.run("ALTER TABLE ledger REPLICA IDENTITY FULL");
    }
    // The ledger's first copy is left to race with its inserts.
    let syncs = [format!("{ALL_TABLES} EXCLUDING TABLE 'ghost|old|ledger'"), table("ledger")];
    mirror.run(&syncs[0]);
    let (random, columns) = (StdRng::seed_from_u64(seed), vec!["n0".into(), "s0".into()]);
    let mut history = History {
        random,
        flavor,
        source,
        columns,
        model: BTreeMap::new(),
        version: 0,
        ledger: Vec::new(),
    };
    for _ in 0..ROUNDS {
        let mut jobs = syncs.each_ref().map(|sync| mirror.stream(sync));
        for _ in 0..history.random.random_range(1..=2 * STEPS) {
            history.step();
            std::thread::sleep(Duration::from_millis(history.random.random_range(0..60)));
        }
        assert!(
            jobs.iter_mut().all(|job| job.is_running()),
            "a sync stopped by itself, with seed {seed}"
        );
    }
    while history.model.is_empty() {
        history.step();
    }
    _ = syncs.each_ref().map(|sync| mirror.run(sync));
    history.check(&mirror);
}
