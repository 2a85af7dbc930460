//! A warehouse to run SQL in, without `async`.

use std::path::Path;
use std::process::Command;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::Result;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_paimon::{PaimonCatalog, PaimonSession};
use object_store::ObjectStore;
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().thread_stack_size(8 << 20).enable_all().build().unwrap()
});

#[derive(Clone)]
pub struct Lake {
    session: PaimonSession,
    folder: Arc<TempDir>,
    store: Option<Arc<dyn ObjectStore>>,
}

impl Lake {
    /// A warehouse in a temporary folder.
    pub fn new() -> Self {
        Self::open(Arc::new(tempfile::tempdir().unwrap()), None)
    }

    /// A warehouse under `warehouse/` in a store.
    pub fn over(store: Arc<dyn ObjectStore>) -> Self {
        Self::open(Arc::new(tempfile::tempdir().unwrap()), Some(store))
    }

    /// Another session on the same warehouse.
    pub fn reopen(&self) -> Self {
        Self::open(Arc::clone(&self.folder), self.store.clone())
    }

    fn open(folder: Arc<TempDir>, store: Option<Arc<dyn ObjectStore>>) -> Self {
        let catalog = match &store {
            Some(store) => PaimonCatalog::with_store(Arc::clone(store), "warehouse".into()),
            None => PaimonCatalog::open(folder.path().to_str().unwrap()).unwrap(),
        };
        let context =
            SessionContext::new_with_config(SessionConfig::new().with_information_schema(true));
        Self { session: PaimonSession::with_catalog(context, catalog), folder, store }
    }

    /// The warehouse's folder, or a spare one if the warehouse is in a store.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn session(&self) -> &PaimonSession {
        &self.session
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        RUNTIME.block_on(work)
    }

    pub fn try_run(&self, sql: &str) -> Result<Vec<RecordBatch>> {
        self.block_on(self.session.sql(sql))
    }

    #[track_caller]
    pub fn run(&self, sql: &str) -> Vec<RecordBatch> {
        match self.try_run(sql) {
            Ok(batches) => batches,
            Err(error) => panic!("{sql}\nfailed: {error}"),
        }
    }

    /// Each row's cells, joined by a space.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        lines(&self.run(sql))
    }

    /// The message of a statement that must fail.
    #[track_caller]
    pub fn error(&self, sql: &str) -> String {
        match self.try_run(sql) {
            Ok(batches) => panic!("{sql}\nshould fail, but gave {:?}", lines(&batches)),
            Err(error) => error.to_string(),
        }
    }

    /// The shell on this warehouse, printing only results, as CSV.
    pub fn cli(&self) -> Command {
        let mut command = cli();
        command
            .arg("--warehouse")
            .arg(self.path())
            .args(["--format", "csv", "--quiet"])
            .env("HOME", self.path());
        command
    }
}

pub const CLUSTER_SECRET: &str = "a secret of the tests";

/// The shell that cargo built, or the one that `PAIMON_CLI` names.
pub fn cli() -> Command {
    let built = env!("CARGO_BIN_EXE_paimon-cli").into();
    let mut command = Command::new(std::env::var_os("PAIMON_CLI").unwrap_or(built));
    command.env("PAIMON_CLUSTER_SECRET", CLUSTER_SECRET);
    command
}

pub fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let mut lines = Vec::new();
    for batch in batches {
        let columns: Vec<_> = batch
            .columns()
            .iter()
            .map(|column| ArrayFormatter::try_new(column, &options).unwrap())
            .collect();
        lines.extend(
            (0..batch.num_rows())
                .map(|row| itertools::join(columns.iter().map(|column| column.value(row)), " ")),
        );
    }
    lines
}

/// Waits for a condition, and tells whether it came.
pub fn eventually(mut holds: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_secs(90);
    while Instant::now() < deadline {
        if holds() {
            return true;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    false
}

/// Writes `name.key` and `name.pem`: an authority, or a certificate for `localhost` from `ca`.
pub fn issue(folder: &Path, name: &str) {
    let request = format!(
        "req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem"
    );
    let leaf = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost";
    let mut command = Command::new("openssl");
    command
        .current_dir(folder)
        .args(request.split(' '))
        .args(leaf.split(' ').filter(|_| !name.ends_with("ca")));
    let output = command.output().expect("`openssl` is not on PATH: scripts/test installs it");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
