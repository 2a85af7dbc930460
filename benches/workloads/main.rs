//! Times Paimon tables against plain Parquet files that hold the same merged rows.
//!
//! `cargo bench` ends with the ratio of the two for each workload. `PAIMON_BENCH_ROWS` sets the
//! size, and `cargo bench -- scan` runs only the workloads whose name matches.

mod data;

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use data::{Dataset, Lake};
use divan::Bencher;

#[cfg(feature = "cli")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The best time of each workload, on Paimon and on Parquet.
static BEST: Mutex<BTreeMap<String, [Option<Duration>; 2]>> = Mutex::new(BTreeMap::new());

fn main() {
    divan::Divan::default().sample_count(5).sample_size(1).config_with_args().main();
    println!("{:36}{:>12}{:>12}{:>8}", "best, in ms", "paimon", "parquet", "ratio");
    for (workload, times) in BEST.lock().unwrap().iter() {
        if let [Some(paimon), Some(parquet)] = times.map(|time| Some(time?.as_secs_f64() * 1e3)) {
            println!("{workload:36}{paimon:12.1}{parquet:12.1}{:8.2}", paimon / parquet);
        }
    }
    data::remove_all();
}

#[derive(Clone, Copy)]
struct Case {
    dataset: Dataset,
    on_paimon: bool,
}

impl Display for Case {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{:?} on {}", self.dataset, if self.on_paimon { "paimon" } else { "parquet" })
    }
}

fn cases(datasets: &[Dataset]) -> Vec<Case> {
    datasets
        .iter()
        .flat_map(|&dataset| [true, false].map(|on_paimon| Case { dataset, on_paimon }))
        .collect()
}

impl Case {
    /// Times `sql`, after `before`, on a new copy of the data, of which nothing is cached yet.
    fn measure(self, bencher: Bencher, workload: &str, before: &str, sql: &str) {
        let prepare = || {
            let lake = self.dataset.copy();
            lake.run(before);
            lake
        };
        bencher.with_inputs(prepare).bench_local_refs(|lake: &mut Lake| {
            let start = Instant::now();
            lake.run(sql);
            let (elapsed, mut best) = (start.elapsed(), BEST.lock().unwrap());
            let best = best.entry(format!("{:?}: {workload}", self.dataset)).or_default();
            let best = &mut best[usize::from(!self.on_paimon)];
            *best = Some(best.map_or(elapsed, |best| best.min(elapsed)));
        });
    }

    /// `sql` reads the table `t`. Both sides must give the same answer.
    fn query(self, bencher: Bencher, workload: &str, sql: &str, is_repeated: bool) {
        let on_parquet = sql.replace("FROM t", "FROM merged");
        let lake = self.dataset.copy();
        assert_eq!(lake.run(sql), lake.run(&on_parquet), "{sql}");
        let sql = if self.on_paimon { sql } else { &on_parquet };
        self.measure(bencher, workload, if is_repeated { sql } else { "" }, sql);
    }

    /// Times a write against a Parquet copy of the rows of `query`.
    fn write(self, bencher: Bencher, workload: &str, sql: &str, query: &str) {
        let copy =
            format!("COPY ({query}) TO '{{folder}}/copy.parquet' OPTIONS (compression 'zstd(1)')");
        self.measure(bencher, workload, "", if self.on_paimon { sql } else { &copy });
    }
}

const TWO_COLUMNS: &str = "SELECT sum(amount), sum(qty) FROM t";

#[divan::bench(args = cases(&Dataset::ORDERS))]
fn scan_two_columns(bencher: Bencher, case: Case) {
    case.query(bencher, "scan 2 columns", TWO_COLUMNS, false);
}

#[divan::bench(args = cases(&[Dataset::Upsert, Dataset::Strings]))]
fn scan_two_columns_again(bencher: Bencher, case: Case) {
    case.query(bencher, "scan 2 columns again", TWO_COLUMNS, true);
}

#[divan::bench(args = cases(&Dataset::ORDERS))]
fn scan_all(bencher: Bencher, case: Case) {
    let sql = "SELECT count(nullif(id, id)), sum(customer), sum(amount), sum(qty), max(price + 1), \
               sum(octet_length(status)), max(substr(note, 2, 8)), sum(version) FROM t";
    case.query(bencher, "scan all", sql, false);
}

#[divan::bench(args = cases(&[Dataset::Upsert]))]
fn count(bencher: Bencher, case: Case) {
    case.query(bencher, "count", "SELECT count(*) FROM t", false);
}

#[divan::bench(args = cases(&[Dataset::Upsert]))]
fn value_filter(bencher: Bencher, case: Case) {
    case.query(
        bencher,
        "value filter",
        "SELECT count(*), max(note) FROM t WHERE customer < 100",
        false,
    );
}

#[divan::bench(args = cases(&[Dataset::Upsert]))]
fn key_lookup(bencher: Bencher, case: Case) {
    case.query(
        bencher,
        "key lookup",
        &format!("SELECT note FROM t WHERE id = {}", data::rows() / 3),
        false,
    );
}

#[divan::bench(args = cases(&[Dataset::Upsert]))]
fn first_keys(bencher: Bencher, case: Case) {
    case.query(bencher, "first 10 keys", "SELECT id, note FROM t ORDER BY id LIMIT 10", false);
}

#[divan::bench(args = cases(&[Dataset::Upsert]))]
fn last_keys(bencher: Bencher, case: Case) {
    case.query(bencher, "last 10 keys", "SELECT id, note FROM t ORDER BY id DESC LIMIT 10", false);
}

#[divan::bench(args = cases(&[Dataset::Upsert, Dataset::Strings, Dataset::Wide]))]
fn load(bencher: Bencher, case: Case) {
    case.write(
        bencher,
        "load",
        "INSERT INTO empty SELECT * FROM source",
        "SELECT * FROM source ORDER BY id",
    );
}

#[divan::bench(args = cases(&[Dataset::Upsert]))]
fn full_compaction(bencher: Bencher, case: Case) {
    case.write(bencher, "full compaction", "CALL sys.compact('default.t')", "SELECT * FROM merged");
}

#[divan::bench(args = cases(&[Dataset::Wide]))]
fn update_one_column(bencher: Bencher, case: Case) {
    let rewritten = "SELECT * REPLACE (c0 + 1 AS c0) FROM merged";
    case.write(bencher, "update 1 column", "UPDATE t SET c0 = c0 + 1", rewritten);
}

#[divan::bench(args = cases(&[Dataset::Wide]))]
fn scan_after_update(bencher: Bencher, case: Case) {
    case.query(bencher, "scan 3 after update", "SELECT sum(c0), sum(c1), sum(c99) FROM t", false);
}
