//! `CREATE TABLE … AS TABLE` and `CREATE DATABASE … AS DATABASE` from change messages.

mod evolution;
mod formats;
mod iceberg;
#[cfg(feature = "kafka")]
mod kafka;
mod old_rows;
mod resuming;
mod senders;
mod statements;
mod sweep;
mod targets;
mod upkeep;
mod values;

use std::io::Write;
use std::ops::Deref;
use std::path::PathBuf;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use datafusion::common::Result;
use datafusion_paimon::{SyncHandle, SyncProgress};
use futures::TryStreamExt;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Lake, lines};

const SYNC: &str = "CREATE TABLE IF NOT EXISTS t AS TABLE events.shop.t";
/// Adds up every change under its key, so one that is lost or applied twice shows.
const SUMS: &str = "'merge-engine' = 'aggregation', 'fields.n.aggregate-function' = 'sum'";

fn sync_with(options: &str) -> String {
    format!("CREATE TABLE IF NOT EXISTS t WITH ({options}) AS TABLE events.shop.t")
}

fn mapping(options: &str) -> String {
    sync_with(&format!("'type-mapping' = '{options}'"))
}

/// A warehouse with the catalog `events` over a folder of messages.
struct Feed {
    lake: Lake,
    folder: TempDir,
    format: String,
}

impl Deref for Feed {
    type Target = Lake;

    fn deref(&self) -> &Lake {
        &self.lake
    }
}

impl Feed {
    fn new(format: &str) -> Self {
        Self::with_lake(Lake::new(), format)
    }

    fn with_lake(lake: Lake, format: &str) -> Self {
        let mut feed =
            Self { lake, folder: tempfile::tempdir().unwrap(), format: format.to_owned() };
        feed.lake = feed.another_session();
        feed
    }

    fn of(format: &str, messages: impl IntoIterator<Item = Value>) -> Self {
        let feed = Self::new(format);
        feed.send(messages);
        feed
    }

    fn canal(messages: impl IntoIterator<Item = Value>) -> Self {
        Self::of("canal-json", messages)
    }

    fn another_session(&self) -> Lake {
        let (lake, path) = (self.lake.reopen(), self.folder.path().display());
        lake.run(&format!(
            "CREATE CATALOG events WITH ('type' = 'files', 'path' = '{path}', 'format' = '{}')",
            self.format
        ));
        lake
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let file = std::fs::File::options().create(true).append(true).open(self.file(name));
        file.unwrap().write_all(bytes.as_ref()).unwrap();
    }

    fn send(&self, messages: impl IntoIterator<Item = Value>) {
        self.append(
            "1.jsonl",
            messages.into_iter().map(|message| format!("{message}\n")).collect::<String>(),
        );
    }

    /// The rows of `t` after the statement.
    #[track_caller]
    fn synced(&self, statement: &str) -> Vec<String> {
        self.run(statement);
        self.table("t")
    }

    #[track_caller]
    fn table(&self, name: &str) -> Vec<String> {
        let mut rows = self.rows(&format!("SELECT * FROM {name}"));
        rows.sort();
        rows
    }

    #[track_caller]
    fn refuses(&self, statement: &str, naming: &[&str]) {
        let message = self.error(statement);
        for word in naming {
            assert!(message.contains(word), "{word} is not named in: {message}");
        }
    }

    fn schema(&self) -> Value {
        let folder = self.path().join("default.db/t/schema");
        let latest = (0..)
            .map(|id| folder.join(format!("schema-{id}")))
            .take_while(|path| path.exists())
            .last();
        serde_json::from_slice(&std::fs::read(latest.unwrap()).unwrap()).unwrap()
    }

    /// The columns of `t`, as in `id INT NOT NULL, v STRING`.
    fn columns(&self) -> String {
        spell_fields(&self.schema()["fields"])
    }
}

fn spell_fields(fields: &Value) -> String {
    let field =
        |field: &Value| format!("{} {}", field["name"].as_str().unwrap(), spell(&field["type"]));
    itertools::join(fields.as_array().unwrap().iter().map(field), ", ")
}

fn spell(kind: &Value) -> String {
    match kind["type"].as_str() {
        Some("ARRAY") => format!("ARRAY<{}>", spell(&kind["element"])),
        Some("MAP") => format!("MAP<{}, {}>", spell(&kind["key"]), spell(&kind["value"])),
        Some("ROW") => format!("ROW<{}>", spell_fields(&kind["fields"])),
        _ => kind.as_str().unwrap().to_owned(),
    }
}

/// A Canal message of `shop.t`, whose key is `id`. Each column is a name, a type and a value.
fn canal(operation: &str, id: i64, columns: &[(&str, &str, &str)]) -> Value {
    let mut message = json!({
        "database": "shop", "table": "t", "type": operation, "isDdl": false, "es": 1_700_000_000_000_i64,
        "pkNames": ["id"], "mysqlType": {"id": "int"}, "data": [{"id": id.to_string()}], "old": null,
    });
    for (name, kind, value) in columns {
        message["mysqlType"][name] = json!(kind);
        message["data"][0][name] = json!((*value != "NULL").then_some(value));
    }
    message
}

fn insert(id: i64, columns: &[(&str, &str, &str)]) -> Value {
    canal("INSERT", id, columns)
}

/// An insert into one column `v`.
fn typed(id: i64, kind: &str, value: &str) -> Value {
    insert(id, &[("v", kind, value)])
}

/// Adds `n` to key 1 of a table that sums.
fn add(n: i64) -> Value {
    insert(1, &[("n", "int", &n.to_string())])
}

fn with(mut message: Value, member: &str, value: Value) -> Value {
    message[member] = value;
    message
}

fn of_table(table: &str, message: Value) -> Value {
    with(message, "table", json!(table))
}

/// A Debezium message of `shop.t`, with a schema for `id` and each of `fields`.
fn debezium(op: &str, fields: Value, before: Value, after: Value) -> Value {
    let mut all = vec![json!({"field": "id", "type": "int32"})];
    all.extend(fields.as_array().unwrap().iter().cloned());
    json!({
        "schema": {"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": all}]},
        "payload": {"op": op, "before": before, "after": after, "pkNames": ["id"], "source": {"db": "shop", "table": "t"}},
    })
}

/// A Debezium insert into one column `v`.
fn described(id: i64, schema: Value, value: Value) -> Value {
    debezium(
        "c",
        json!([with(schema, "field", json!("v"))]),
        Value::Null,
        json!({"id": id, "v": value}),
    )
}

/// A sync in streaming mode, on a thread of its own.
struct Stream {
    handle: SyncHandle,
    thread: JoinHandle<Result<Vec<String>>>,
}

impl Stream {
    fn start(lake: Lake, interval: &str, statement: String) -> Self {
        lake.run("SET 'execution.runtime-mode' = 'streaming'");
        lake.run(&format!("SET 'execution.checkpointing.interval' = '{interval}'"));
        let handle = SyncHandle::new();
        let given = handle.clone();
        let run = move || {
            let batches = async {
                lake.session().stream_with(&statement, &given).await?.try_collect::<Vec<_>>().await
            };
            lake.block_on(batches).map(|batches| lines(&batches))
        };
        Self { handle, thread: std::thread::spawn(run) }
    }

    #[track_caller]
    fn wait_until(&self, condition: impl Fn(&SyncProgress) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(120);
        while !self.handle.progress().is_some_and(|progress| condition(&progress)) {
            assert!(
                !self.thread.is_finished() && Instant::now() < deadline,
                "stuck at {:?}",
                self.handle.progress()
            );
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn stop(self) -> Result<Vec<String>> {
        self.handle.stop();
        self.thread.join().unwrap()
    }
}
