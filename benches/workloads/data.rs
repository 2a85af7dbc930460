//! The tables that are measured, each made once and copied for every run.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::{LazyLock, Mutex};

use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion_paimon::PaimonSession;
use itertools::Itertools;
use tempfile::TempDir;
use tokio::runtime::Runtime;

const WIDE_COLUMNS: usize = 100;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
static MADE: Mutex<BTreeMap<Dataset, Lake>> = Mutex::new(BTreeMap::new());

pub fn rows() -> usize {
    std::env::var("PAIMON_BENCH_ROWS").map_or(4_000_000, |rows| rows.parse().unwrap())
}

pub fn remove_all() {
    MADE.lock().unwrap().clear();
}

/// A table `t`, an `empty` one like it, the Parquet file `source` that `t` was loaded from, and
/// the Parquet file `merged` with the rows that `t` now shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dataset {
    /// Orders in two buckets. Four times, a scattered tenth of them was written again.
    Upsert,
    OneBucket,
    /// A key of 32 hexadecimal characters.
    Strings,
    /// Keys that are URLs, of which thousands differ only in their last characters.
    Urls,
    /// A key of a string and an integer.
    Composite,
    /// Integer keys that are spread over 48 bits.
    Sparse,
    /// All updates fall among the last fiftieth of the keys.
    Skewed,
    /// Forty times, a hundredth was written again.
    ManyRuns,
    Partial,
    Aggregate,
    /// A tenth as many rows of 100 columns, one of which was updated.
    Wide,
}

impl Dataset {
    pub const ORDERS: [Self; 10] = [
        Self::Upsert,
        Self::OneBucket,
        Self::Strings,
        Self::Urls,
        Self::Composite,
        Self::Sparse,
        Self::Skewed,
        Self::ManyRuns,
        Self::Partial,
        Self::Aggregate,
    ];

    /// Caches go by path, so the same files under another one are cold.
    pub fn copy(self) -> Lake {
        let lake = Lake::new();
        link_all(
            MADE.lock().unwrap().entry(self).or_insert_with(|| self.make()).folder.path(),
            lake.folder.path(),
        );
        for name in ["source", "merged"] {
            let path = format!("{}/{name}.parquet", lake.folder.path().display());
            RUNTIME
                .block_on(lake.session.context().register_parquet(name, path, Default::default()))
                .unwrap();
        }
        lake
    }

    fn make(self) -> Lake {
        let lake = Lake::new();
        for table in ["t", "empty"] {
            let (fields, options) = (self.fields(), self.options());
            let key = if self == Self::Composite { "status, id" } else { "id" };
            lake.run(&format!("CREATE TABLE {table} ({fields}, PRIMARY KEY ({key})) WITH ('write-only' = 'true', {options})"));
        }
        let save = |name: &str, query: &str| {
            lake.run(&format!(
                "COPY ({query}) TO '{{folder}}/{name}.parquet' OPTIONS (compression 'zstd(1)')"
            ))
        };
        save("source", &self.version(0));
        lake.run("INSERT INTO t SELECT * FROM '{folder}/source.parquet'");
        match self {
            Self::Wide => _ = lake.run("UPDATE t SET c0 = c0 + 1"),
            _ => (1..=self.update_rounds())
                .for_each(|round| _ = lake.run(&format!("INSERT INTO t {}", self.version(round)))),
        }
        save("merged", "SELECT * FROM t ORDER BY id");
        lake
    }

    fn update_rounds(self) -> usize {
        if self == Self::ManyRuns { 40 } else { 4 }
    }

    fn fields(self) -> String {
        let orders = "customer BIGINT, amount BIGINT, qty INT, price DOUBLE, status STRING, note STRING, version BIGINT";
        match self {
            Self::Wide => format!(
                "id BIGINT, {}",
                (0..WIDE_COLUMNS).map(|c| format!("c{c} BIGINT")).join(", ")
            ),
            Self::Strings | Self::Urls => format!("id STRING, {orders}"),
            _ => format!("id BIGINT, {orders}"),
        }
    }

    fn options(self) -> &'static str {
        match self {
            Self::OneBucket => "'bucket' = '1'",
            Self::Partial => "'bucket' = '2', 'merge-engine' = 'partial-update'",
            Self::Aggregate => {
                "'bucket' = '2', 'merge-engine' = 'aggregation', 'fields.amount.aggregate-function' = 'sum'"
            }
            Self::Wide => "'bucket' = '2', 'column-family.cols.metrics' = 'c0'",
            _ => "'bucket' = '2'",
        }
    }

    /// The rows of one round, in no order.
    fn version(self, round: usize) -> String {
        // Two rounds of squaring modulo a prime scatter well enough, and the same way every time.
        let number = |salt: usize, modulus: usize| {
            let square = |x: String| format!("(({x}) * ({x}) % 2147483647)");
            let seed = format!(
                "(value * 48271 + {}) % 2147483647",
                (salt + 200 * round + 1) * 7919 * 7919
            );
            format!("{} % {modulus}", square(square(seed)))
        };
        if self == Self::Wide {
            let columns =
                (0..WIDE_COLUMNS).map(|c| format!("{} AS c{c}", number(c, 1_000_000))).join(", ");
            return format!("SELECT value AS id, {columns} FROM range({})", rows() / 10);
        }
        let id = match self {
            Self::Strings => "md5(CAST(value AS STRING))",
            Self::Urls => {
                "'https://example.org/' || (value % 1000) || '/orders/by-number/' || value"
            }
            Self::Sparse => "value * 2654435761 % 281474976710656",
            _ => "value",
        };
        let status = if self == Self::Composite { "value % 8".into() } else { number(4, 8) };
        let is_updated = match self {
            Self::Skewed => format!("value >= {} AND {} = 0", rows() - rows() / 50, number(5, 2)),
            _ => format!("{} = 0", number(5, self.update_rounds() * 5 / 2)),
        };
        // A partial update leaves half of the amounts as they were.
        let is_given = if self == Self::Partial && round > 0 { "value % 2 = 0" } else { "true" };
        format!(
            "SELECT {id} AS id, {} AS customer, CASE WHEN {is_given} THEN {} END AS amount, CAST({} AS INT) AS qty, \
             {} / 100.0 AS price, 'status-' || ({status}) AS status, md5(value || '/{round}') AS note, {round} AS version \
             FROM range({}) WHERE {round} = 0 OR {is_updated} ORDER BY {}",
            number(0, 1_000_000),
            number(1, 100_000),
            number(2, 50),
            number(3, 10_000),
            rows(),
            number(6, 1 << 30),
        )
    }
}

pub struct Lake {
    session: PaimonSession,
    folder: TempDir,
}

impl Lake {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { session: PaimonSession::open(folder.path().to_str().unwrap()).unwrap(), folder }
    }

    /// Returns the lines of the result, without its header. `{folder}` stands for the warehouse.
    pub fn run(&self, sql: &str) -> Vec<Vec<String>> {
        let sql = sql.replace("{folder}", self.folder.path().to_str().unwrap());
        let table = pretty_format_batches(&RUNTIME.block_on(self.session.sql(&sql)).unwrap())
            .unwrap()
            .to_string();
        let rows = table.lines().filter(|line| line.starts_with('|')).skip(1);
        rows.map(|row| row.split('|').map(|cell| cell.trim().to_owned()).collect()).collect()
    }
}

/// Hard links are safe, since a table's files are replaced but never changed.
fn link_all(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.file_type().unwrap().is_dir() {
            true => link_all(&entry.path(), &to.join(entry.file_name())),
            false => fs::hard_link(entry.path(), to.join(entry.file_name())).unwrap(),
        }
    }
}
