//! Flips one bit of a table at a time. A statement must then give the right answer, or an error
//! that names the file.
//!
//! A sample of the bits is picked by `FAULT_SEED`. With `FAULT_SEED=all`, every byte gets its turn.

use std::fs;
use std::path::{Path, PathBuf};

use rand::rngs::StdRng;
use rand::seq::index::sample;
use rand::{Rng, SeedableRng};

use super::disk::below;
use crate::golden::lake_with;
use crate::support::{Lake, lines};

const FLIPS_PER_KIND: usize = 80;

/// Both page encoders and both decoders, with and without a dictionary.
const TABLE: &str = "
    CREATE TABLE t (k BIGINT PRIMARY KEY, s STRING, n INT, b BOOLEAN, a ARRAY<INT>, ns TIMESTAMP(9))
    WITH ('deletion-vectors.enabled' = 'true', 'parquet.page.size' = '128 b');
    INSERT INTO t SELECT value, 's' || value, nullif(value % 3, 0), value % 2 = 0, [value % 4],
        to_timestamp_nanos(value) FROM generate_series(1, 40);
    DELETE FROM t WHERE k % 10 = 1";
const QUERIES: [&str; 3] = [
    "SELECT * FROM t ORDER BY k",
    "SELECT k, s, n FROM t WHERE k = 20 OR s = 's35' ORDER BY k",
    "SELECT count(*) FROM t",
];

fn files(table: &Path, prefix: &str) -> Vec<PathBuf> {
    let has_prefix = |path: &PathBuf| name(path).starts_with(prefix) && path.is_file();
    below(table).into_iter().filter(has_prefix).collect()
}

fn name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

/// Returns how many flips were noticed.
fn sweep(lake: &Lake, prefix: &str) -> usize {
    let seed = std::env::var("FAULT_SEED").unwrap_or("0".into());
    let random = &mut StdRng::seed_from_u64(seed.parse().unwrap_or(0));
    let right = QUERIES.map(|query| lake.rows(query));
    let (table, mut flips, mut noticed) = (lake.path().join("default.db/t"), 0, 0);
    let paths = files(&table, prefix);
    let share = FLIPS_PER_KIND.div_ceil(paths.len());
    for path in paths {
        let whole = fs::read(&path).unwrap();
        let count = if seed == "all" { whole.len() } else { share.min(whole.len()) };
        for at in sample(random, whole.len(), count) {
            let (mut damaged, bit) = (whole.clone(), random.random_range(0..8));
            damaged[at] ^= 1 << bit;
            fs::write(&path, damaged).unwrap();
            // Footers are cached by path, so each flip is read under a new name.
            flips += 1;
            let alias = format!("{prefix}{flips}").replace('-', "_");
            fs::rename(&table, table.with_file_name(&alias)).unwrap();
            let place = format!("bit {bit} of byte {at} in {}", name(&path));
            for (query, right) in QUERIES.iter().zip(&right) {
                match lake.try_run(&query.replace("FROM t", &format!("FROM {alias}"))) {
                    Ok(rows) => assert_eq!(&lines(&rows), right, "{place}"),
                    Err(error) => {
                        assert!(error.to_string().contains(name(&path)), "{place}: {error}");
                        noticed += 1;
                        break;
                    }
                }
            }
            fs::rename(table.with_file_name(&alias), &table).unwrap();
        }
        fs::write(&path, whole).unwrap();
    }
    noticed
}

fn sweep_our_table(prefix: &str) {
    let lake = Lake::new();
    lake.run(TABLE);
    assert!(sweep(&lake, prefix) > 0);
}

#[test]
fn in_a_data_file() {
    sweep_our_table("data-");
}

#[test]
fn in_a_manifest_or_a_list() {
    sweep_our_table("manifest-");
}

#[test]
fn in_an_index_manifest_or_a_deletion_vector() {
    sweep_our_table("index-");
}

#[test]
fn a_damaged_hash_index_stops_a_write() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t (k INT PRIMARY KEY) WITH ('bucket' = '-1'); INSERT INTO t VALUES (1), (2)",
    );
    let [path] = &files(&lake.path().join("default.db/t/index"), "index-")[..] else { panic!() };
    let mut bytes = fs::read(path).unwrap();
    bytes[5] ^= 4;
    fs::write(path, bytes).unwrap();
    let error = lake.reopen().error("INSERT INTO t VALUES (1), (2)");
    assert!(error.contains(name(path)) && error.contains("checksum"), "{error}");
}

/// Flips the lowest bit of the first copy of `text` in each data file that has one.
fn damage(lake: &Lake, table: &str, text: &[u8]) {
    for path in files(&lake.path().join("default.db").join(table), "data-") {
        let mut bytes = fs::read(&path).unwrap();
        if let Some(at) = bytes.windows(text.len()).position(|copy| copy == text) {
            bytes[at] ^= 1;
            fs::write(&path, bytes).unwrap();
        }
    }
}

#[test]
fn javas_page_checksums_are_verified() {
    let lake = lake_with("types_parquet");
    damage(&lake, "types_parquet", b"Troms");
    let error = lake.error("SELECT name FROM types_parquet");
    assert!(error.contains("a page does not match its checksum"), "{error}");
}

#[test]
fn a_column_whose_name_is_damaged_does_not_read_as_null() {
    let lake = lake_with("types_parquet");
    damage(&lake, "types_parquet", b"price");
    let error = lake.error("SELECT price FROM types_parquet");
    assert!(error.contains("it lacks the column price"), "{error}");
}

#[test]
#[cfg(feature = "orc")]
fn a_damaged_orc_file_is_an_error_and_prints_no_panic() {
    let lake = lake_with("zones_orc");
    let zstd_magic = [0x28, 0xb5, 0x2f, 0xfd];
    damage(&lake, "zones_orc", &zstd_magic);
    let output = lake.cli().args(["-c", "SELECT * FROM zones_orc"]).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(message.contains(".orc: it is damaged") && !message.contains("panic"), "{message}");
}

#[test]
fn a_table_from_before_checksums_is_read_and_written() {
    let lake = lake_with("unsealed");
    let all = "SELECT k, s, a[1], ns FROM unsealed ORDER BY k";
    let first = "1 new 10 1960-01-01T01:01:01.123456789";
    assert_eq!(lake.rows(all), [first, "3 c NULL NULL"]);
    lake.run("INSERT INTO unsealed (k, s) VALUES (3, 'd'); CALL sys.compact('unsealed')");
    assert_eq!(lake.rows(all), [first, "3 d NULL NULL"]);
}
