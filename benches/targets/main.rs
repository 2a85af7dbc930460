//! Measures the speed targets that concern the whole product, by driving `paimon-cli`.
//!
//! Each figure is a ratio of two measurements of one run. `cargo bench --bench targets -- tpch
//! sync` runs only the benchmarks whose name holds one of those words. `PAIMON_BENCH_SCALE`
//! multiplies every size, and `PAIMON_CLI` names another binary. A wrong answer fails the run; a
//! missed target is only reported. CPU time and memory come from Linux's `/proc`.

mod iceberg;
mod metadata;
mod pruning;
mod report;
mod scans;
mod shell;
mod small;
mod sync;
mod tpch;

use std::env;
use std::error::Error;
use std::process::ExitCode;

use report::Ratio;
use shell::Folder;

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Benchmark = fn(&Folder, Scale) -> Result<Vec<Ratio>>;

const BENCHMARKS: [(&str, Benchmark); 10] = [
    ("tpch", tpch::against_parquet),
    ("growth", scans::ten_times_the_rows),
    ("small-statements", small::ten_times_the_rows),
    ("one-bucket", scans::one_bucket),
    ("planning", metadata::planning),
    ("commits", metadata::commits),
    ("sync", sync::from_canal_files),
    ("iceberg-sync", sync::with_iceberg),
    ("iceberg-upsert", iceberg::upserts),
    ("pruning", pruning::indexes_and_clustering),
];

/// The share of its full size at which a benchmark runs.
#[derive(Clone, Copy)]
struct Scale(f64);

impl Scale {
    fn from_env() -> Option<Self> {
        let factor = env::var("PAIMON_BENCH_SCALE").map_or(Ok(1.0), |text| text.parse()).ok()?;
        (0.01..=100.0).contains(&factor).then_some(Self(factor))
    }

    fn of(self, full: usize) -> usize {
        (full as f64 * self.0).round() as usize
    }
}

fn main() -> ExitCode {
    let Some(scale) = Scale::from_env() else {
        eprintln!("PAIMON_BENCH_SCALE must be a number from 0.01 to 100");
        return ExitCode::FAILURE;
    };
    // Cargo adds flags of its own.
    let filters: Vec<_> = env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_chosen = |name: &str| filters.is_empty() || filters.iter().any(|f| name.contains(f));
    let chosen: Vec<_> = BENCHMARKS.into_iter().filter(|(name, _)| is_chosen(name)).collect();
    if chosen.is_empty() {
        eprintln!("no name matches among {}", BENCHMARKS.map(|(name, _)| name).join(", "));
        return ExitCode::SUCCESS;
    }
    let (mut ratios, mut status) = (Vec::new(), ExitCode::SUCCESS);
    for (name, benchmark) in chosen {
        eprintln!("running {name} at scale {}", scale.0);
        match Folder::new(name).and_then(|folder| benchmark(&folder, scale)) {
            Ok(measured) => ratios.extend(measured),
            Err(error) => {
                eprintln!("{name} failed: {error}");
                status = ExitCode::FAILURE;
            }
        }
    }
    report::print(&ratios);
    status
}
