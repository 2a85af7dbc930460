//! Times a scan into pyarrow against the same scan in Rust.
//!
//! `PAIMON_PYTHON` names an interpreter that has a release build of the Python package. The two
//! sides take turns, and each scan has a new session, so that nothing is cached.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use datafusion_paimon::PaimonSession;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ROUNDS: usize = 15;
const LOAD: &str = "
    CREATE TEMPORARY VIEW orders AS
    SELECT value AS id, value * 7919 % 100003 AS customer, value * 31 % 9973 / 100.0 AS price,
           'status ' || (value % 5) AS status, md5(CAST(value AS STRING)) AS note,
           to_timestamp_micros(value * 1000003) AS placed
    FROM range(5000000);
    CREATE TABLE t (PRIMARY KEY (id)) AS SELECT * FROM orders;
    INSERT INTO t SELECT * FROM orders WHERE customer % 10 = 0";

#[tokio::main]
async fn main() {
    let python = std::env::var("PAIMON_PYTHON").expect("set PAIMON_PYTHON to an interpreter");
    let folder = tempfile::tempdir().unwrap();
    let warehouse = folder.path().to_str().unwrap();
    PaimonSession::open(warehouse).unwrap().sql(LOAD).await.unwrap();
    let mut child = Command::new(python)
        .args(["-u", "benches/python/scan.py", warehouse])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
    println!("{:32}{:>10}{:>10}{:>8}", "median, in ms", "pyarrow", "Rust", "ratio");
    for query in ["SELECT * FROM t", "SELECT customer, price FROM t"] {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            writeln!(child.stdin.as_mut().unwrap(), "{query}").unwrap();
            let answer = answers.next().expect("Python has ended").unwrap();
            let (seconds, rows): (f64, usize) = serde_json::from_str(&answer).unwrap();
            let start = Instant::now();
            let batches = PaimonSession::open(warehouse).unwrap().sql(query).await.unwrap();
            times[1].push(start.elapsed().as_secs_f64());
            times[0].push(seconds);
            assert_eq!(rows, batches.iter().map(|batch| batch.num_rows()).sum::<usize>());
        }
        let [python, rust] = times.map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[ROUNDS / 2] * 1e3
        });
        println!("{query:32}{python:10.1}{rust:10.1}{:8.2}", python / rust);
    }
    drop(child.stdin.take());
    child.wait().unwrap();
}
