//! Shares tables with Java Paimon 0.9.0, in both directions.
//!
//! `Driver.java` runs in one JVM for all tests, on the jars in the folder `PAIMON_JARS`, and prints
//! rows as we do. [`ours`] has Java use our tables, [`theirs`] has us use Java's, and [`options`]
//! holds the options that we accept to those that Java does.

mod indexes;
mod options;
mod ours;
mod theirs;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use itertools::Itertools;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::Lake;

/// It ends when its input closes, which is when the tests end.
static JVM: LazyLock<Mutex<Child>> = LazyLock::new(|| {
    let jars = std::env::var("PAIMON_JARS").expect("needs PAIMON_JARS: run scripts/test");
    let jvm = Command::new("java")
        .args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Duser.timezone=UTC"])
        .args(["-Dfile.encoding=UTF-8", "-cp", &format!("{jars}/*")])
        .arg("tests/it/java/Driver.java")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn();
    Mutex::new(jvm.expect("needs the `java` of a JDK 17 or later on PATH"))
});

/// Java's view of one table of a lake.
pub struct Java<'a> {
    lake: &'a Lake,
    table: &'a str,
}

impl<'a> Java<'a> {
    pub fn on(lake: &'a Lake, table: &'a str) -> Self {
        Self { lake, table }
    }

    fn try_ask(&self, verb: &str, mut request: Value) -> Result<Vec<String>, String> {
        request["verb"] = json!(verb);
        request["warehouse"] = json!(self.lake.path());
        request["table"] = json!(self.table);
        let (mut jvm, mut line) = (JVM.lock(), String::new());
        writeln!(jvm.stdin.as_mut().unwrap(), "{request}").unwrap();
        BufReader::new(jvm.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let reply: Value = serde_json::from_str(&line).expect("the JVM has ended");
        match reply["error"].as_str() {
            Some(error) => Err(format!("Java cannot {verb} {}: {error}", self.table)),
            None => Ok(serde_json::from_value(reply["rows"].clone()).unwrap()),
        }
    }

    #[track_caller]
    fn ask(&self, verb: &str, request: Value) -> Vec<String> {
        let mut rows = self.try_ask(verb, request).unwrap();
        rows.sort();
        rows
    }

    /// `columns` are pairs of a name and a type as a schema file has it. Keys are given as options.
    pub fn try_create(&self, columns: Value, options: &[(&str, &str)]) -> Result<(), String> {
        self.try_ask("create", json!({"columns": columns, "options": options})).map(drop)
    }

    #[track_caller]
    pub fn create(&self, columns: Value, options: &[(&str, &str)]) {
        self.try_create(columns, options).unwrap();
    }

    /// As in `["rename", "a", "b"]`, or with `add`, `retype` or `drop`.
    #[track_caller]
    pub fn alter(&self, change: &[&str]) {
        self.ask("alter", json!({"change": change}));
    }

    /// Commits rows of one kind, such as `+I` or `-D`.
    #[track_caller]
    pub fn write(&self, kind: &str, rows: Value) {
        let rows = rows.as_array().unwrap().iter().map(|row| json!([kind, row])).collect_vec();
        self.ask("write", json!({"rows": rows}));
    }

    #[track_caller]
    pub fn compact(&self) {
        self.ask("compact", json!({}));
    }

    /// The rows whose column at `position` equals `value`, sorted as text.
    #[track_caller]
    pub fn rows_with(&self, position: usize, value: Value) -> Vec<String> {
        self.ask("read", json!({"where": [position, value]}))
    }

    /// Both engines must read these rows, which are sorted as text.
    #[track_caller]
    pub fn both_read(&self, expected: &[&str]) {
        let ours = self.lake.rows(&format!("SELECT * FROM {}", self.table));
        assert_eq!(ours.into_iter().sorted().collect_vec(), expected, "we read {}", self.table);
        assert_eq!(self.ask("read", json!({})), expected, "Java read {}", self.table);
    }
}

/// Each type as both engines name it, and a value as both print it.
const SCALARS: [(&str, &str); 19] = [
    ("BOOLEAN", "false"),
    ("TINYINT", "-100"),
    ("SMALLINT", "31000"),
    ("INT", "-70000"),
    ("BIGINT", "-9007199254740993"),
    ("FLOAT", "2.75"),
    ("DOUBLE", "-0.1"),
    ("DECIMAL(6, 3)", "-120.050"),
    ("DECIMAL(15, 1)", "99999999999999.9"),
    ("DECIMAL(31, 2)", "-12345678901234567890123456789.01"),
    ("CHAR(2)", "no"),
    ("STRING", "Ærøskøbing, 16 letters and more 東"),
    ("BYTES", "00c3ff"),
    ("DATE", "1903-12-17"),
    ("TIME(3)", "06:07:08.009"),
    ("TIMESTAMP(3)", "1969-07-20T20:17:40.250"),
    ("TIMESTAMP(6)", "2400-02-29T01:02:03.000004"),
    ("TIMESTAMP(6) WITH LOCAL TIME ZONE", "2038-01-19T03:14:08.000001Z"),
    ("TIMESTAMP(9)", "2001-02-03T04:05:06.000000007"),
];

fn literal(kind: &str, text: &str) -> String {
    match kind {
        "BYTES" => format!("X'{text}'"),
        _ => format!("'{text}'"),
    }
}
