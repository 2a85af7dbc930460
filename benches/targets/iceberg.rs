//! What Iceberg metadata adds to an upsert, as the table and the change grow.

use crate::report::Ratio;
use crate::shell::{Cost, Folder};
use crate::{Result, Scale};

pub fn upserts(folder: &Folder, scale: Scale) -> Result<Vec<Ratio>> {
    let mut ratios = Vec::new();
    for rows in [scale.of(1_000_000), scale.of(10_000_000)] {
        let mut costs = Vec::new();
        for storage in ["table-location", "disabled"] {
            let mut shell = folder.shell()?;
            shell.run(&format!(
                "CREATE OR REPLACE TABLE t (k BIGINT PRIMARY KEY, v BIGINT)
                 WITH ('bucket' = '2', 'write-only' = 'true', 'metadata.iceberg.storage' = '{storage}')"
            ))?;
            shell.run(&format!("INSERT INTO t SELECT value, 0 FROM range({rows})"))?;
            for (label, changed, step) in [
                ("10 scattered", 10, rows / 10),
                ("1,000 adjacent", 1000, 1),
                ("1,000 scattered", 1000, rows / 1000),
            ] {
                let mut best = Cost::WORST;
                for round in 1..=5 {
                    let upsert = format!(
                        "INSERT INTO t SELECT value * {step} + {round}, 1 FROM range({changed})"
                    );
                    best.keep_best(folder.shell()?.run(&upsert)?.cost);
                }
                costs.push((label, best));
            }
        }
        let (with, without) = costs.split_at(costs.len() / 2);
        for ((label, with), (_, without)) in with.iter().zip(without) {
            ratios.push(Ratio::of_times(
                format!("{label} of {rows}, with Iceberg"),
                *with,
                *without,
            ));
        }
    }
    Ok(ratios)
}
