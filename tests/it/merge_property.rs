//! Holds every way of reading a keyed table to a map: masks, cached masks, folds, key order, cuts
//! between partitions, pruned pages, and readers that are short of memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use itertools::Itertools;
use object_store::memory::InMemory;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::Lake;

/// A key's columns, and SQL that makes them from the integer `n` and keeps its order.
#[derive(Clone, Copy, Debug)]
struct Key {
    columns: &'static str,
    names: &'static str,
    values: &'static str,
}

const KEYS: [Key; 5] = [
    Key { columns: "k BIGINT", names: "k", values: "{n} - 500" },
    Key { columns: "k BIGINT", names: "k", values: "({n} - 500) * 1000003" },
    Key {
        columns: "k STRING",
        names: "k",
        values: "'a shared prefix ' || CAST(1000000 + {n} AS STRING)",
    },
    Key { columns: "k INT, k2 INT", names: "k, k2", values: "{n} / 7, {n} % 7" },
    Key {
        columns: "k DECIMAL(20, 0), k2 STRING",
        names: "k, k2",
        values: "{n} / 3, repeat('x', {n} % 3)",
    },
];

impl Key {
    fn of(&self, n: impl ToString) -> String {
        self.values.replace("{n}", &n.to_string())
    }

    fn equals(&self, n: impl ToString) -> String {
        let values = self.of(n);
        let pairs = self.names.split(", ").zip(values.splitn(2, ", "));
        pairs.map(|(name, value)| format!("{name} = {value}")).join(" AND ")
    }

    /// The first column's value.
    fn first_of(&self, n: i64) -> String {
        self.of(n).split(", ").next().unwrap().to_owned()
    }
}

#[derive(Clone, Copy, Debug)]
enum Engine {
    Deduplicate,
    SequenceField,
    PartialUpdate,
    Sum,
}

/// The columns `a` and `b`. Only `a` can be NULL.
type Row = (Option<i64>, i64);

impl Engine {
    const ALL: [Self; 4] = [Self::Deduplicate, Self::SequenceField, Self::PartialUpdate, Self::Sum];

    fn options(self) -> &'static str {
        match self {
            Self::Deduplicate => "'merge-engine' = 'deduplicate'",
            Self::SequenceField => "'sequence.field' = 'b'",
            Self::PartialUpdate => "'merge-engine' = 'partial-update'",
            Self::Sum => "'merge-engine' = 'aggregation', 'fields.b.aggregate-function' = 'sum'",
        }
    }

    fn merge(self, old: Row, new: Row) -> Row {
        match self {
            Self::SequenceField if new.1 < old.1 => old,
            Self::Deduplicate | Self::SequenceField => new,
            Self::PartialUpdate => (new.0.or(old.0), new.1),
            Self::Sum => (new.0.or(old.0), old.1 + new.1),
        }
    }
}

struct Case {
    lake: Lake,
    key: Key,
    engine: Engine,
    model: BTreeMap<i64, Row>,
    random: StdRng,
    seed: u64,
}

impl Case {
    fn new(seed: u64, options: &str) -> Self {
        let (key, engine) = (KEYS[seed as usize % 5], Engine::ALL[seed as usize % 4]);
        // Pages of local files are read in place, and those of any other store are fetched ahead.
        let lake = if seed % 3 == 2 { Lake::over(Arc::new(InMemory::new())) } else { Lake::new() };
        lake.run(&format!(
            "CREATE TABLE t ({}, n BIGINT, a BIGINT, b BIGINT, text STRING, list ARRAY<BIGINT>, \
             PRIMARY KEY ({})) WITH ('write-only' = 'true', {}, {options})",
            key.columns,
            key.names,
            engine.options()
        ));
        Self {
            lake,
            key,
            engine,
            model: BTreeMap::new(),
            random: StdRng::seed_from_u64(seed),
            seed,
        }
    }

    /// Writes a share of a range of keys, as one run.
    fn insert(&mut self, keys: std::ops::Range<i64>, share: f64) {
        let (random, nulls) = (&mut self.random, [0.0, 0.3][self.seed as usize / 4 % 2]);
        let keys = keys.filter(|_| random.random_bool(share)).collect_vec();
        let row = |_| {
            let a = Some(random.random_range(0..1000)).filter(|_| !random.random_bool(nulls));
            (a, random.random_range(0..100))
        };
        let rows: Vec<Row> = keys.iter().map(row).collect();
        for (&key, &row) in keys.iter().zip(&rows) {
            self.model
                .entry(key)
                .and_modify(|old| *old = self.engine.merge(*old, row))
                .or_insert(row);
        }
        let (a, b): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
        let columns = [Int64Array::from(keys), a.into(), b.into()].map(|c| Arc::new(c) as ArrayRef);
        let batch = RecordBatch::try_from_iter(["n", "a", "b"].into_iter().zip(columns)).unwrap();
        let (context, source) =
            (self.lake.session().context(), format!("s{}", self.random.random::<u64>()));
        context.register_table(&source, context.read_batch(batch).unwrap().into_view()).unwrap();
        self.lake.run(&format!(
            "INSERT INTO t SELECT {}, n AS m, a, b, 'the text of row ' || n, [n, n] FROM {source}",
            self.key.of("n")
        ));
    }

    fn expected(&self, passes: impl Fn(i64, Row) -> bool) -> Vec<String> {
        let rows = self.model.iter().filter(|&(&n, &row)| passes(n, row));
        rows.map(|(n, (a, b))| format!("{n} {} {b}", a.map_or("NULL".into(), |a| a.to_string())))
            .collect()
    }

    #[track_caller]
    fn assert(&self, sql: &str, expected: Vec<String>) {
        let rows = self.lake.rows(sql);
        let difference = rows.iter().zip(&expected).find(|(found, expected)| found != expected);
        assert_eq!((rows.len(), difference), (expected.len(), None), "seed {}: {sql}", self.seed);
    }

    fn bytes_read(&self, sql: &str) -> f64 {
        let plan = self.lake.rows(&format!("EXPLAIN ANALYZE {sql}")).join("\n");
        let figure = plan.rsplit("bytes_read=").next().unwrap().split([',', ']']).next().unwrap();
        let (number, unit) = figure.split_once(' ').unwrap_or((figure, ""));
        let thousands = ["", "K", "M"].iter().position(|&known| known == unit).unwrap();
        number.parse::<f64>().unwrap() * 1e3f64.powi(thousands as i32)
    }

    fn check_where(&self, filter: &str, passes: impl Fn(i64, Row) -> bool) {
        self.assert(
            &format!("SELECT n, a, b FROM t WHERE {filter} ORDER BY n"),
            self.expected(passes),
        );
    }

    fn check(&mut self, keys: i64) {
        let (key, count) = (self.key, vec![self.model.len().to_string()]);
        let (low, value) = (self.random.random_range(0..keys), self.random.random_range(0..1000));
        // Whole groups of a composite key's first column.
        let (low, high) = (low / 21 * 21, (low + keys / 9) / 21 * 21);
        let range = format!("k >= {} AND k < {}", key.first_of(low), key.first_of(high));
        // Before any mask is cached, a scan that yields its keys may read them with the values.
        let keyed = format!("SELECT n, a, b, CASE WHEN {} THEN 0 END AS z FROM t", key.equals("n"));
        self.assert(
            &format!("SELECT n + z AS m, a, b FROM ({keyed}) ORDER BY m"),
            self.expected(|_, _| true),
        );
        // The second round meets the masks of the first.
        for _ in 0..2 {
            self.check_where(&range, |n, _| (low..high).contains(&n));
            self.check_where(&key.equals(low), |n, _| n == low);
            self.check_where(&format!("a = {value}"), |_, row| row.0 == Some(value));
            self.assert("SELECT count(*) FROM t", count.clone());
        }
        self.check_where("a IS NULL OR b < 5", |_, row| row.0.is_none() || row.1 < 5);
        let aligned = "text = 'the text of row ' || n AND list[2] = n";
        self.assert(&format!("SELECT count(*) FILTER (WHERE {aligned}) FROM t"), count);

        let all = self.expected(|_, _| true);
        let in_order = format!("SELECT n, a, b FROM t ORDER BY {}", key.names);
        self.assert(&format!("{in_order} LIMIT 7"), all.iter().take(7).cloned().collect());
        let descending =
            format!("SELECT n, a, b FROM t ORDER BY {} DESC", key.names.replace(',', " DESC,"));
        self.assert(&format!("{descending} LIMIT 7"), all.iter().rev().take(7).cloned().collect());
        let some = self.lake.rows("SELECT n, a, b FROM t LIMIT 7");
        assert!(some.len() == all.len().min(7) && some.iter().all(|row| all.contains(row)));
        let skipped = all.iter().rev().skip(5000).take(7).cloned().collect();
        self.assert(&format!("{descending} LIMIT 7 OFFSET 5000"), skipped);
        self.assert(&in_order, all);
    }
}

#[test]
fn small_tables_read_like_a_map() {
    for seed in 0..20 {
        let families = ["", ", 'column-family.cols.x' = 'a,text'"][seed as usize % 3 / 2];
        let options =
            format!("'bucket' = '{}', 'parquet.page.size' = '256'{families}", seed % 3 + 1);
        let mut case = Case::new(seed, &options);
        case.lake.run(&format!(
            "SET datafusion.execution.batch_size = {}",
            [50, 8192][seed as usize / 10]
        ));
        for _ in 0..case.random.random_range(1..6) {
            let start = case.random.random_range(0..2000);
            let (end, share) = (start + case.random.random_range(1..2000), case.random.random());
            case.insert(start..end, share);
        }
        case.check(3000);
    }
}

#[test]
fn a_bucket_shared_among_partitions_reads_like_a_map() {
    for seed in [2, 3, 5] {
        let mut case = Case::new(seed, "'bucket' = '1', 'parquet.page.size' = '8192'");
        case.lake.run("SET datafusion.execution.target_partitions = 3");
        case.insert(0..70_000, 0.95);
        case.insert(0..80_000, 0.2);
        case.insert(30_000..40_000, 0.5);
        case.insert(0..80_000, 0.0002);
        case.check(80_000);
    }
}

#[test]
fn a_few_updates_to_a_large_run_read_like_a_map() {
    for seed in [0, 2, 8, 13] {
        let mut case = Case::new(seed, "'bucket' = '1', 'parquet.page.size' = '2048'");
        case.insert(0..30_000, 0.9);
        case.insert(0..31_000, 0.0002);
        case.insert(20_000..21_000, 0.5);
        case.check(30_000);
    }
}

#[test]
fn many_runs_merge_in_little_memory() {
    for seed in [0, 7] {
        let mut case = Case::new(seed, "'bucket' = '1', 'parquet.page.size' = '1024'");
        for _ in 0..60 {
            case.insert(0..2000, 0.1);
        }
        case.lake.run("SET datafusion.runtime.memory_limit = '2M'");
        case.assert(
            &format!(
                "SELECT n, a, b FROM t WHERE list[1] = n AND text > '' ORDER BY {}",
                case.key.names
            ),
            case.expected(|_, _| true),
        );
        let total: i64 = case.model.values().map(|row| row.1).sum();
        case.assert("SELECT sum(b) FROM t", vec![total.to_string()]);
    }
}

#[test]
fn a_lookup_and_a_limit_read_a_small_part_of_the_table() {
    let mut case = Case::new(0, "'bucket' = '1', 'parquet.page.size' = '4096'");
    case.insert(0..60_000, 1.0);
    case.insert(0..60_000, 0.3);
    case.lake.run("SET datafusion.execution.target_partitions = 1");
    let parts = [
        "SELECT k, a, text FROM t WHERE k = 30000",
        "SELECT k, a, text FROM t ORDER BY k LIMIT 10",
        "SELECT k, a, text FROM t ORDER BY k DESC LIMIT 10",
        "SELECT t.k, a, text FROM (VALUES (20000), (20001)) AS v (k) JOIN t ON t.k = v.k",
    ]
    .map(|sql| case.bytes_read(sql));
    let whole = case.bytes_read("SELECT k, a, text FROM t");
    assert!(parts.iter().all(|part| part * 4.0 < whole), "{parts:?} of {whole}");
}

#[test]
fn a_top_k_of_a_value_and_a_join_with_a_table_skip_most_files() {
    let mut case = Case::new(12, "'bucket' = '1'");
    for start in (0..10).map(|part| part * 2000) {
        case.insert(start..start + 2000, 1.0);
        case.insert(start..start + 2000, 0.2);
    }
    case.lake.run("SET datafusion.execution.target_partitions = 1");
    case.lake.run(&format!("CREATE TABLE few AS SELECT {} AS k", case.key.of(7000)));
    let (top, join) = (
        "SELECT n, a, b FROM t ORDER BY n LIMIT 3",
        "SELECT n, a, b FROM t JOIN few ON t.k = few.k",
    );
    // This also caches the masks, so that no query below reads every key.
    case.assert(top, case.expected(|n, _| n < 3));
    case.assert(join, case.expected(|n, _| n == 7000));
    let parts = [top, join].map(|sql| case.bytes_read(sql));
    let whole = case.bytes_read("SELECT n, a, b FROM t");
    assert!(parts.iter().all(|part| part * 3.0 < whole), "{parts:?} of {whole}");
}
