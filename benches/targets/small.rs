//! How the cost of a small upsert and of a key lookup grows with the table.

use crate::report::{Ratio, Target};
use crate::shell::{Cost, Folder};
use crate::{Result, Scale};

const UPSERTED_ROWS: usize = 1000;
/// Enough for the compactions of several rounds to count.
const UPSERTS: usize = 20;

pub fn ten_times_the_rows(folder: &Folder, scale: Scale) -> Result<Vec<Ratio>> {
    let (rows, mut ratios) = (scale.of(2_000_000), Vec::new());
    for (kind, options) in
        [("default", ""), ("deletion vectors", "WITH ('deletion-vectors.enabled' = 'true')")]
    {
        let (small, large) =
            (measure(folder, options, rows)?, measure(folder, options, rows * 10)?);
        for ((work, large), small) in ["upserts", "lookups"].into_iter().zip(large).zip(small) {
            let label = format!("{work}, {kind}: {} rows", rows * 10);
            ratios.push(Ratio::of_times(label, large, small).wanted(Target::AtMost(1.5)));
        }
    }
    Ok(ratios)
}

/// The costs of all upserts, and of a lookup after each. Every statement has a new process.
fn measure(folder: &Folder, options: &str, rows: usize) -> Result<[Cost; 2]> {
    folder.shell()?.run(&format!(
        "CREATE OR REPLACE TABLE t (PRIMARY KEY (k)) {options} AS
         SELECT value AS k, 0 AS round, value * 7919 % 1000003 AS amount, 'note ' || value AS note
         FROM range({rows})"
    ))?;
    let (step, mut upserts, mut lookups) = (rows / UPSERTED_ROWS, Vec::new(), Vec::new());
    for round in 1..=UPSERTS {
        let first = round * step / (UPSERTS + 1);
        let upsert = format!(
            "INSERT INTO t SELECT value * {step} + {first}, {round}, 0, '' FROM range({UPSERTED_ROWS})"
        );
        upserts.push(folder.shell()?.check(&upsert, &UPSERTED_ROWS.to_string())?);
        let lookup = format!("SELECT round FROM t WHERE k = {}", round * 37 * step + first);
        lookups.push(folder.shell()?.check(&lookup, &round.to_string())?);
    }
    Ok([upserts, lookups].map(|costs| costs.into_iter().sum()))
}
