//! A warehouse that the shell syncs from a server, one process a statement.

use std::collections::BTreeMap;
use std::process::{Child, Command, Stdio};

use itertools::Itertools;
use tempfile::NamedTempFile;

use super::server::{Client, Flavor, PASSWORD, Server, send};
use crate::support::{Lake, eventually, lines};

pub const RESET: &str = "/*+ OPTIONS('sync.reset' = 'true') */";
pub const ALL_TABLES: &str =
    "CREATE DATABASE IF NOT EXISTS shop AS DATABASE source.shop INCLUDING ALL TABLES";

pub fn hinted(statement: &str, hint: &str, value: &str) -> String {
    format!("{statement} /*+ OPTIONS('{hint}' = '{value}') */")
}

/// The statement that syncs a table to one of the same name.
pub fn table(name: &str) -> String {
    format!("CREATE TABLE IF NOT EXISTS {name} AS TABLE source.shop.{name}")
}

/// The server is the catalog `source`.
pub struct Mirror {
    pub lake: Lake,
    options: BTreeMap<String, String>,
}

impl Mirror {
    pub fn of(server: &Server) -> Self {
        let mirror = match server.flavor {
            Flavor::Postgres => Self::of_type("postgres").with("database-name", "postgres"),
            _ => Self::of_type("mysql"),
        };
        mirror.with("hostname", "127.0.0.1").at(server)
    }

    pub fn of_type(kind: &str) -> Self {
        let mirror = Self { lake: Lake::new(), options: BTreeMap::new() };
        mirror.with("type", kind).with("username", "sync").with("password", PASSWORD)
    }

    /// The same warehouse, with one more option of the catalog.
    pub fn with(&self, key: &str, value: &str) -> Self {
        let mut options = self.options.clone();
        options.insert(key.into(), value.into());
        Self { lake: self.lake.clone(), options }
    }

    /// The same warehouse, synced from another server.
    pub fn at(&self, server: &Server) -> Self {
        self.with("port", &server.port.to_string())
    }

    pub fn command(&self, statements: &[&str]) -> Command {
        let options = self.options.iter().map(|(key, value)| format!("'{key}' = '{value}'"));
        let mut command = self.lake.cli();
        command
            .arg("-c")
            .arg(format!("CREATE CATALOG source WITH ({})", itertools::join(options, ", ")));
        command
            .args(statements.iter().flat_map(|statement| ["-c", statement]))
            .stdin(Stdio::null());
        command
    }

    #[track_caller]
    fn attempt(&self, statement: &str, exit_code: i32) -> String {
        let output = self.command(&[statement]).output().unwrap();
        let printed =
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert_eq!(output.status.code(), Some(exit_code), "{statement}\n{printed}");
        assert!(
            !printed.contains(&self.options["password"]),
            "the password is shown in: {printed}"
        );
        printed
    }

    /// Gives all that the shell printed, warnings included.
    #[track_caller]
    pub fn run(&self, statement: &str) -> String {
        self.attempt(statement, 0)
    }

    #[track_caller]
    pub fn refuses(&self, statement: &str, naming: &[&str]) {
        let message = self.attempt(statement, 1);
        assert!(naming.iter().all(|word| message.contains(word)), "{naming:?} not in: {message}");
    }

    pub fn stream(&self, statement: &str) -> Job {
        let streaming = "SET 'execution.runtime-mode' = 'streaming'";
        let interval = "SET 'execution.checkpointing.interval' = '50ms'";
        let (mut command, log) =
            (self.command(&[streaming, interval, statement]), NamedTempFile::new().unwrap());
        let process = command.stdout(Stdio::null()).stderr(log.reopen().unwrap()).spawn().unwrap();
        Job { process, log }
    }

    #[track_caller]
    pub fn rows(&self, query: &str) -> Vec<String> {
        self.lake.reopen().rows(query)
    }

    #[track_caller]
    pub fn await_rows(&self, query: &str, expected: &[&str]) {
        let rows = || self.lake.reopen().try_run(query).map(|batches| lines(&batches));
        eventually(|| rows().is_ok_and(|rows| rows == expected));
        assert_eq!(rows().unwrap(), expected);
    }

    /// The rows of `shop.name` in the warehouse and in the source, in the source's present columns.
    fn both_sides(&self, source: &mut Client, name: &str) -> [Vec<String>; 2] {
        let columns = source.run(&format!(
            "SELECT column_name FROM information_schema.columns WHERE table_schema = 'shop' AND table_name = '{name}'"
        ));
        let query = format!(
            "SELECT {} FROM shop.{name}",
            columns.concat().into_iter().flatten().join(", ")
        );
        let line = |row: Vec<Option<String>>| {
            row.iter().map(|cell| cell.as_deref().unwrap_or("NULL")).join(" ")
        };
        let mirrored = self.lake.reopen().try_run(&query);
        let mirrored =
            mirrored.map_or_else(|error| vec![error.to_string()], |batches| lines(&batches));
        [mirrored, source.run(&query).into_iter().map(line).collect()]
            .map(|rows| rows.into_iter().sorted().collect())
    }

    #[track_caller]
    pub fn assert_equals(&self, source: &mut Client, names: &[&str]) {
        for name in names {
            let [mirrored, real] = self.both_sides(source, name);
            assert_eq!(mirrored, real, "the mirror of {name}, and its source");
        }
    }

    #[track_caller]
    pub fn await_equal(&self, source: &mut Client, names: &[&str]) {
        for name in names {
            // A mirror that was equal may differ again, as it passes through the source's states.
            if !eventually(|| self.both_sides(source, name).iter().all_equal()) {
                self.assert_equals(source, &[name]);
            }
        }
    }

    /// The Paimon type of each column, as the table's first schema has it.
    pub fn types(&self, table: &str) -> Vec<String> {
        let path = self.lake.path().join(format!("default.db/{table}/schema/schema-0"));
        let schema: serde_json::Value =
            serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let types = schema["fields"].as_array().unwrap().iter().map(|field| &field["type"]);
        let spell = |kind: &serde_json::Value| match kind.as_str() {
            Some(name) => name.into(),
            None => format!("ARRAY<{}>", kind["element"].as_str().unwrap()),
        };
        types.map(spell).collect()
    }

    pub fn has_table(&self, table: &str) -> bool {
        self.lake.path().join("default.db").join(table).exists()
    }
}

/// A streaming sync. Dropping it is `kill -9`.
pub struct Job {
    process: Child,
    /// Shown if the test fails.
    log: NamedTempFile,
}

impl Job {
    pub fn is_running(&mut self) -> bool {
        self.process.try_wait().unwrap().is_none()
    }

    /// Presses Ctrl-C, and tells whether the shell ended well.
    pub fn interrupt(mut self) -> bool {
        send("-INT", &self.process);
        self.process.wait().unwrap().success()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
        eprint!("{}", std::fs::read_to_string(&self.log).unwrap_or_default());
    }
}
