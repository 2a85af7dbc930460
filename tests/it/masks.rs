//! Mask files change no answer, whether they are there, missing or damaged.

use std::fs;
use std::path::PathBuf;

use rand::prelude::*;

use crate::support::Lake;

/// A smaller bucket gets no mask files.
pub const ROWS: usize = 70_000;

pub fn mask_files(lake: &Lake) -> Vec<PathBuf> {
    let files = fs::read_dir(lake.path().join("default.db/t/bucket-0")).unwrap();
    let paths = files.map(|file| file.unwrap().path());
    paths.filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with("mask-")).collect()
}

pub fn uses_masks(lake: &Lake) -> bool {
    lake.rows("EXPLAIN SELECT sum(v) FROM t").concat().contains("stored_masks=")
}

/// Has the keys below [`ROWS`] but for 7, and `v` is 1 but for 2 in every tenth row.
pub fn upserted(options: &str) -> Lake {
    let lake = Lake::new();
    lake.run(&format!(
        "CREATE TABLE t (k INT PRIMARY KEY, v INT) {options};
         INSERT INTO t SELECT value, 1 FROM range({ROWS});
         INSERT INTO t SELECT value, 2 FROM range(0, {ROWS}, 10);
         DELETE FROM t WHERE k = 7"
    ));
    lake
}

const TOTALS: &str = "SELECT count(*), sum(v) FROM t";
const UPSERTED: [&str; 1] = ["69999 76999"];

#[test]
fn a_new_session_counts_without_a_merge_and_filters_on_values() {
    let lake = upserted("").reopen();
    assert_eq!(mask_files(&lake).len(), 2);
    let plan = lake.rows("EXPLAIN SELECT count(*) FROM t").concat();
    assert!(plan.contains("stored_masks=") && !plan.contains("MergeOnReadExec"), "{plan}");
    assert_eq!(lake.rows(TOTALS), UPSERTED);
    assert_eq!(
        lake.rows("SELECT k FROM t WHERE v = 1 AND k BETWEEN 6 AND 11"),
        ["6", "8", "9", "11"]
    );
    assert_eq!(lake.rows("SELECT count(*) FROM t WHERE v = 1"), ["62999"]);
    assert_eq!(lake.rows("SELECT count(*), sum(v) FROM t VERSION AS OF 1"), ["70000 70000"]);
}

#[test]
fn a_mask_file_that_is_damaged_or_missing_changes_no_answer() {
    let lake = upserted("");
    let files = mask_files(&lake);
    let other = fs::read(&files[1]).unwrap();
    for content in [&other[..], &other[..9], &[]] {
        fs::write(&files[0], content).unwrap();
        assert_eq!(lake.reopen().rows(TOTALS), UPSERTED);
    }
    files.iter().for_each(|file| fs::remove_file(file).unwrap());
    let lake = lake.reopen();
    assert_eq!(lake.rows(TOTALS), UPSERTED);
    for key in 1..=6 {
        lake.run(&format!("INSERT INTO t VALUES ({key}, 0)"));
    }
    assert_eq!(lake.reopen().rows(TOTALS), ["69999 76993"]);
}

#[test]
fn masks_are_left_aside_once_another_version_may_win() {
    let lake = upserted("");
    lake.run("INSERT INTO t VALUES (10, 0); ALTER TABLE t SET ('sequence.field' = 'v')");
    assert!(!uses_masks(&lake));
    assert_eq!(lake.rows(TOTALS), UPSERTED);
}

#[test]
fn mask_files_are_no_orphans_and_expire_with_their_data_files() {
    let lake = upserted("");
    let now = chrono::Utc::now().to_rfc3339();
    lake.run(&format!("CALL sys.remove_orphan_files('t', older_than => '{now}')"));
    assert_eq!(mask_files(&lake).len(), 2);
    lake.run(
        "CALL sys.compact('t');
         CALL sys.expire_snapshots(`table` => 't', retain_max => 1, retain_min => 1)",
    );
    assert_eq!(mask_files(&lake), Vec::<PathBuf>::new());
    assert_eq!(lake.rows(TOTALS), UPSERTED);
}

/// The twin is never compacted and has no masks, so each of its queries merges.
#[test]
fn random_changes_give_what_a_merge_gives() {
    let shapes = [
        ("k BIGINT", "n * 1000003 - 99", "k", "'target-file-size' = '100 kb'"),
        ("k STRING", "md5(CAST(n AS STRING))", "k", "'column-family.cols.f' = 'v'"),
        ("j STRING, k INT", "'part ' || (n % 3), n / 2", "j, k", "'changelog-producer' = 'lookup'"),
    ];
    for (seed, (columns, values, key, options)) in (0..).zip(shapes) {
        let (random, lake, twin) = (&mut StdRng::seed_from_u64(seed), Lake::new(), Lake::new());
        let create = format!("CREATE TABLE t ({columns}, n INT, v INT, PRIMARY KEY ({key}))");
        lake.run(&format!("{create} WITH ({options})"));
        twin.run(&format!("{create} WITH ('write-only' = 'true')"));
        let insert = |from: usize, to: usize, step: usize, v: usize| {
            format!(
                "INSERT INTO t SELECT {values}, n, {v} FROM range({from}, {to}, {step}) AS r(n)"
            )
        };
        let mut masked_rounds = 0;
        for round in 0..14 {
            let (from, step) = (random.random_range(0..ROWS), random.random_range(20..3000));
            let statement = match random.random_range(0..5) {
                _ if round == 0 => insert(0, ROWS + 5000, 1, 0),
                0 => format!("DELETE FROM t WHERE n % {step} = {round}"),
                1 => format!("UPDATE t SET v = v + 1 WHERE n % {step} = {round}"),
                2 => insert(from, from + 9000, 3, round),
                _ => insert(round, ROWS + 9000, step, round),
            };
            assert_eq!(lake.rows(&statement), twin.rows(&statement), "{statement}");
            let fresh = lake.reopen();
            for filter in ["true".to_owned(), format!("v = {}", round / 2)] {
                let query = format!("SELECT count(*), sum(n), sum(n * v) FROM t WHERE {filter}");
                assert_eq!(fresh.rows(&query), twin.rows(&query), "{key}, after {statement}");
            }
            masked_rounds += usize::from(uses_masks(&fresh));
        }
        assert!(masked_rounds >= 7, "{columns}: {masked_rounds}");
    }
}
