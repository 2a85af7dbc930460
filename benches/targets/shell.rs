//! A `paimon-cli` process on a pipe, and what each of its statements costs.

use std::io::{BufRead, BufReader, Write};
use std::iter::Sum;
use std::path::PathBuf;
use std::process::{self, Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::Instant;
use std::{env, fs};

use crate::Result;

/// A scratch folder, removed when dropped. Its shells resolve relative paths against it.
pub struct Folder(pub PathBuf);

impl Folder {
    pub fn new(name: &str) -> Result<Self> {
        let path = env::temp_dir().join(format!("paimon-bench-{}-{name}", process::id()));
        fs::create_dir(&path)?;
        Ok(Self(path))
    }

    /// Starts a process, which has nothing cached yet.
    pub fn shell(&self) -> Result<Shell> {
        let binary =
            env::var_os("PAIMON_CLI").unwrap_or_else(|| env!("CARGO_BIN_EXE_paimon-cli").into());
        let mut child = Command::new(&binary)
            .args(["--rc", "--format", "csv", "--warehouse", "warehouse", "--data-path"])
            .arg(&self.0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .map_err(|error| format!("cannot start {}: {error}", binary.display()))?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).ok_or("no pipes")?;
        let mut shell = Shell { child, input, output: BufReader::new(output) };
        // Keeps the start of the process out of the first measurement.
        shell.run("SELECT 1")?;
        Ok(shell)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir_all(&self.0) {
            eprintln!("cannot remove {}: {error}", self.0.display());
        }
    }
}

#[derive(Clone, Copy)]
pub struct Cost {
    pub wall_ms: f64,
    pub cpu_ms: f64,
}

impl Cost {
    /// The starting point for keeping the best of several runs.
    pub const WORST: Self = Self { wall_ms: f64::INFINITY, cpu_ms: f64::INFINITY };

    pub fn keep_best(&mut self, other: Self) {
        if other.wall_ms < self.wall_ms {
            *self = other;
        }
    }
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self { wall_ms: 0.0, cpu_ms: 0.0 }, |sum, cost| Self {
            wall_ms: sum.wall_ms + cost.wall_ms,
            cpu_ms: sum.cpu_ms + cost.cpu_ms,
        })
    }
}

pub struct Answer {
    /// Lines of CSV, without the header.
    pub rows: Vec<String>,
    pub cost: Cost,
}

pub struct Shell {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Shell {
    /// Runs one statement. Its "Elapsed" line only marks the end, being too coarse for a lookup.
    pub fn run(&mut self, sql: &str) -> Result<Answer> {
        let (cpu_before, start) = (self.cpu_ms()?, Instant::now());
        self.input.write_all(format!("{sql};\n").as_bytes())?;
        let mut lines = Vec::new();
        for line in (&mut self.output).lines() {
            let line = line?;
            if line.starts_with("Elapsed ") {
                let wall_ms = start.elapsed().as_secs_f64() * 1e3;
                let cost = Cost { wall_ms, cpu_ms: self.cpu_ms()? - cpu_before };
                return Ok(Answer { rows: lines.into_iter().skip(1).collect(), cost });
            }
            if !line.is_empty() && !line.contains(" row(s) fetched.") {
                lines.push(line);
            }
        }
        Err(format!("paimon-cli stopped at: {sql}").into())
    }

    /// Runs a query that must return the one row `expected`.
    pub fn check(&mut self, sql: &str, expected: &str) -> Result<Cost> {
        let Answer { rows, cost } = self.run(sql)?;
        if rows != [expected] {
            return Err(format!("{sql} gave {rows:?} instead of {expected}").into());
        }
        Ok(cost)
    }

    /// Writes plain Parquet, compressed as a table's files are.
    pub fn copy(&mut self, query: &str, file: &str) -> Result<()> {
        self.run(&format!("COPY ({query}) TO '{file}' OPTIONS (compression 'zstd(1)')")).map(drop)
    }

    pub fn peak_megabytes(&self) -> Result<f64> {
        let status = self.read_proc("status")?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no VmHWM")?;
        Ok(peak.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }

    fn cpu_ms(&self) -> Result<f64> {
        const MS_PER_TICK: f64 = 10.0;
        let stat = self.read_proc("stat")?;
        let (_, after_name) = stat.rsplit_once(')').ok_or("no name in /proc/PID/stat")?;
        let user_and_system = after_name.split_whitespace().skip(11).take(2);
        user_and_system.map(|ticks| Ok(ticks.parse::<f64>()? * MS_PER_TICK)).sum()
    }

    fn read_proc(&self, name: &str) -> Result<String> {
        let path = format!("/proc/{}/{name}", self.child.id());
        Ok(fs::read_to_string(&path).map_err(|error| format!("cannot read {path}: {error}"))?)
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        // The process is idle between statements, so nothing is cut short.
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
