//! Random DML and DDL under the servers' default settings, with kills and a failover. After each
//! round the mirror must equal its source. `SEED` picks another history, and `ROUNDS` its length.

use std::time::Duration;

use rand::prelude::*;

use super::mirror::{ALL_TABLES, Mirror, hinted};
use super::server::{Client, Flavor, Server};

on_servers!(mariadb, mysql, postgres: [a_mirror_ends_equal_to_its_source]);

const KEYS: u32 = 12;
const TABLES: [&str; 7] = ["t", "parts", "ledger", "parents", "children", "leaves", "moods"];
const SCHEMA: &str = "
    CREATE TABLE t (id INT PRIMARY KEY, n0 SMALLINT, n1 SMALLINT, s0 VARCHAR(9), s1 VARCHAR(9));
    CREATE TABLE ledger (n INT, m INT);
    CREATE TABLE parents (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES parents (id) ON DELETE CASCADE);
    CREATE TABLE children (id INT PRIMARY KEY, up INT,
        FOREIGN KEY (up) REFERENCES parents (id) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE leaves (id INT PRIMARY KEY, up INT)";
const MYSQL: &str = "
    CREATE TABLE moods (id INT PRIMARY KEY, mood ENUM('m', 'calm') DEFAULT 'm');
    CREATE TABLE parts (id INT PRIMARY KEY, up INT) PARTITION BY RANGE (id)
        (PARTITION low VALUES LESS THAN (6), PARTITION high VALUES LESS THAN (99))";
const POSTGRES: &str = "
    CREATE TYPE mood AS ENUM ('m', 'calm'); CREATE TABLE moods (id INT PRIMARY KEY, mood mood DEFAULT 'm');
    CREATE TABLE parts (id INT PRIMARY KEY, up INT) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (6); CREATE TABLE high PARTITION OF parts DEFAULT;
    ALTER TABLE ledger REPLICA IDENTITY FULL";

struct History {
    random: StdRng,
    flavor: Flavor,
    source: Client,
    /// The columns of `t` but its key. Those of numbers start with `n`, and those of text with `s`.
    columns: Vec<String>,
    /// The first label of the enum.
    label: String,
    has_leaf_key: bool,
    /// Grows with each step, for new values and names.
    count: u32,
}

impl History {
    /// A statement that breaks a constraint fails, as an application's would.
    fn transact(&mut self) {
        self.source.run("BEGIN");
        for _ in 0..self.random.random_range(1..8) {
            let change = self.any_change();
            self.source.run("SAVEPOINT s");
            if !self.source.attempt(&change) || self.random.random_ratio(1, 10) {
                self.source.run("ROLLBACK TO s");
            }
        }
        self.source.run(if self.random.random_ratio(1, 10) { "ROLLBACK" } else { "COMMIT" });
    }

    fn any_change(&mut self) -> String {
        self.count += 1;
        let [id, other] = [0; 2].map(|_| self.random.random_range(0..KEYS));
        let (column, count) = (self.columns.choose(&mut self.random).unwrap(), self.count);
        let value = match (self.random.random_ratio(1, 5), column.starts_with('s')) {
            (true, _) => "NULL".into(),
            (_, true) => format!("'é{}'", count % 1000),
            (_, false) => (count % 1000).to_string(),
        };
        let linked = ["parts", "parents", "children", "leaves"].choose(&mut self.random).unwrap();
        let keyed = ["t", "moods", linked, linked].choose(&mut self.random).unwrap().to_owned();
        match self.random.random_range(0..16) {
            0 => format!("DELETE FROM {keyed} WHERE id = {id}"),
            1 => format!("UPDATE {keyed} SET id = {other} WHERE id = {id}"),
            2 => format!("UPDATE t SET {column} = {value} WHERE id >= {id}"),
            3 | 4 => format!("INSERT INTO t (id, {column}) VALUES ({id}, {value})"),
            5 => format!("INSERT INTO moods (id) VALUES ({id})"),
            6 => format!("INSERT INTO ledger VALUES ({id}, NULL), ({id}, NULL), ({other}, {id})"),
            7 => format!("DELETE FROM ledger WHERE n = {id}"),
            8 => format!("UPDATE ledger SET m = {other} WHERE n = {id}"),
            9 => format!("INSERT INTO parents VALUES ({id}, NULL)"),
            // Parents have lesser keys than their children, so that they form no circle.
            10 if other < id => format!("UPDATE {linked} SET up = {other} WHERE id = {id}"),
            _ => format!("INSERT INTO {linked} VALUES ({id}, {other})"),
        }
    }

    fn change_columns(&mut self) -> String {
        let at = self.random.random_range(0..self.columns.len());
        let (old, is_postgres) = (self.columns[at].clone(), self.flavor == Flavor::Postgres);
        let (new, is_text) = (format!("{}{}", &old[..1], self.count + 1), old.starts_with('s'));
        let twin =
            self.columns.iter().find(|other| **other != old && other[..1] == old[..1]).cloned();
        let [narrow, usual, wide] = if is_text {
            ["VARCHAR(2)", "VARCHAR(9)", "VARCHAR(300)"]
        } else {
            ["SMALLINT", "INT", "BIGINT"]
        };
        let rename = |old: &str, new: &str| format!("ALTER TABLE t RENAME COLUMN {old} TO {new}");
        match (self.random.random_range(0..9), twin) {
            (0, Some(_)) => format!("ALTER TABLE t DROP {}", self.columns.remove(at)),
            (1, Some(twin)) => {
                [rename(&old, "brief"), rename(&twin, &old), rename("brief", &twin)].join(";")
            }
            (2, _) => {
                self.columns[at] = new.clone();
                rename(&old, &new)
            }
            (3, _) if is_postgres => format!("ALTER TABLE t ALTER {old} TYPE {wide}"),
            (3, _) => format!("ALTER TABLE t MODIFY {old} {wide} FIRST"),
            (4, _) if is_postgres => format!(
                "ALTER TABLE t ALTER {old} TYPE {narrow} USING right({old}::text, 2)::{narrow}"
            ),
            (4, _) => format!(
                "SET sql_mode = ''; ALTER TABLE t MODIFY {old} {narrow}; SET sql_mode = DEFAULT"
            ),
            (5, _) => format!("ALTER TABLE t DROP {old}; ALTER TABLE t ADD {old} {usual}"),
            (6, _) if !is_text => {
                self.columns.push(new.clone());
                match is_postgres {
                    true => format!("ALTER TABLE t ADD {new} SERIAL"),
                    false => format!(
                        "ALTER TABLE t ADD {new} INT AS (id + 1) STORED; ALTER TABLE t MODIFY {new} INT"
                    ),
                }
            }
            (draw, _) => {
                self.columns.push(new.clone());
                format!(
                    "ALTER TABLE t ADD {new} {usual} {}",
                    if draw % 2 == 0 { "DEFAULT '7'" } else { "" }
                )
            }
        }
    }

    fn change_mysql_tables(&mut self) -> String {
        let copy = "CREATE TABLE ghost LIKE t; INSERT INTO ghost SELECT * FROM t WHERE id % 3 > 0";
        match self.random.random_range(0..11) {
            0 => format!("{copy}; RENAME TABLE t TO old, ghost TO t; DROP TABLE old; FLUSH BINARY LOGS"),
            1 => format!("{copy}; DROP TABLE t; CREATE TABLE t LIKE ghost; INSERT INTO t SELECT * FROM ghost; DROP TABLE ghost"),
            2 => "ALTER TABLE parts DROP PARTITION high; ALTER TABLE parts ADD PARTITION (PARTITION high VALUES LESS THAN (99))".into(),
            3 => "ALTER TABLE parts TRUNCATE PARTITION low".into(),
            4 => "CREATE TABLE ghost (id INT PRIMARY KEY, up INT); INSERT INTO ghost VALUES (7, 7);
                ALTER TABLE parts EXCHANGE PARTITION high WITH TABLE ghost; DROP TABLE ghost".into(),
            5 => {
                self.label = if self.label == "m" { "M" } else { "m" }.into();
                format!("ALTER TABLE moods MODIFY mood ENUM('{0}', 'calm') DEFAULT '{0}'", self.label)
            }
            6 if self.flavor == Flavor::MariaDb => "ALTER IGNORE TABLE parts ADD UNIQUE brief (id, up); ALTER TABLE parts DROP KEY brief;
                ALTER IGNORE TABLE ledger ADD UNIQUE brief (n); ALTER TABLE ledger DROP KEY brief".into(),
            7 => "SET binlog_format = 'STATEMENT'; UPDATE parts SET up = up + 1; SET binlog_format = 'ROW'".into(),
            8 => "SET foreign_key_checks = 0; DELETE FROM parents WHERE id % 4 = 0; SET foreign_key_checks = 1".into(),
            _ if std::mem::take(&mut self.has_leaf_key) => "ALTER TABLE leaves DROP FOREIGN KEY later".into(),
            _ => {
                self.has_leaf_key = true;
                "SET foreign_key_checks = 0; ALTER TABLE leaves ADD CONSTRAINT later FOREIGN KEY (up) REFERENCES children (id)
                 ON DELETE SET NULL ON UPDATE CASCADE; SET foreign_key_checks = 1".into()
            }
        }
    }

    fn change_postgres_tables(&mut self) -> String {
        let copy = "CREATE TABLE ghost (LIKE t INCLUDING INDEXES); INSERT INTO ghost SELECT * FROM t WHERE id % 3 > 0";
        match self.random.random_range(0..8) {
            0 => format!("BEGIN; {copy}; ALTER TABLE t RENAME TO old; ALTER TABLE ghost RENAME TO t; DROP TABLE old; COMMIT"),
            1 => format!("{copy}; DROP TABLE t; CREATE TABLE t AS TABLE ghost; ALTER TABLE t ADD PRIMARY KEY (id); DROP TABLE ghost"),
            2 => "DROP TABLE high; CREATE TABLE high PARTITION OF parts DEFAULT".into(),
            3 => "TRUNCATE low".into(),
            4 => "BEGIN; ALTER TABLE parts DETACH PARTITION high; UPDATE high SET up = up + 1; ALTER TABLE parts ATTACH PARTITION high DEFAULT; COMMIT".into(),
            5 => {
                let old = std::mem::replace(&mut self.label, format!("m{}", self.count));
                format!("ALTER TYPE mood RENAME VALUE '{old}' TO '{}'", self.label)
            }
            6 => "BEGIN; ALTER PUBLICATION p DROP TABLE leaves; UPDATE leaves SET up = up + 1; ALTER PUBLICATION p ADD TABLE leaves; COMMIT".into(),
            _ => "ALTER TABLE leaves RENAME TO old; UPDATE old SET up = up + 1; ALTER TABLE old RENAME TO leaves".into(),
        }
    }

    fn step(&mut self) {
        self.count += 1;
        let statements = match self.random.random_range(0..40) {
            0 => format!("TRUNCATE {}", ["t", "parts", "ledger"].choose(&mut self.random).unwrap()),
            1..=3 => self.change_columns(),
            4..=6 if self.flavor == Flavor::Postgres => self.change_postgres_tables(),
            4..=6 => self.change_mysql_tables(),
            _ => return self.transact(),
        };
        println!("{statements}");
        self.source.run(&statements);
    }

    /// With a stream beside it, which is killed, or with none.
    fn round(&mut self, mirror: &Mirror, sync: &str) {
        let mut job = self.random.random_ratio(2, 3).then(|| mirror.stream(sync));
        println!("a round, with a stream: {}", job.is_some());
        for _ in 0..self.random.random_range(1..30) {
            self.step();
            let pause = Duration::from_millis(self.random.random_range(0..200));
            job.iter().for_each(|_| std::thread::sleep(pause));
        }
        assert!(job.as_mut().is_none_or(|job| job.is_running()), "the sync stopped by itself");
    }
}

fn a_mirror_ends_equal_to_its_source(flavor: Flavor) {
    let setting =
        |name, default: u64| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (sync, rounds) =
        (format!("{ALL_TABLES} EXCLUDING TABLE 'ghost|old'"), setting("ROUNDS", 16));
    let primary = Server::start_primary(flavor);
    let (replica, mut mirror) = (primary.start_replica(&[]), Mirror::of(&primary));
    let mut history = History {
        random: StdRng::seed_from_u64(setting("SEED", 1)),
        flavor,
        source: primary.connect(),
        columns: ["n0", "n1", "s0", "s1"].map(String::from).to_vec(),
        label: "m".into(),
        has_leaf_key: false,
        count: 1,
    };
    history
        .source
        .run(&format!("{SCHEMA}; {}", if flavor == Flavor::Postgres { POSTGRES } else { MYSQL }));
    if flavor == Flavor::Postgres {
        mirror = mirror.with("publication.name", "p");
        replica.await_slot(&primary, || _ = mirror.run(&sync));
    }
    let mut primary = Some(primary);
    for round in 0..rounds {
        history.round(&mirror, &sync);
        if let Some(primary) = primary.take_if(|_| round == rounds / 2) {
            replica.take_over(primary);
            (history.source, mirror) = (replica.connect(), mirror.at(&replica));
        }
        if history.random.random_ratio(3, 4) || round + 1 == rounds {
            mirror.run(&sync);
            mirror.assert_equals(&mut history.source, &TABLES);
        }
    }
    mirror.run(&hinted(&sync, "sync.verify", "report"));
}
