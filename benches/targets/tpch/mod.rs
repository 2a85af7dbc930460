//! TPC-H on Paimon tables, upserted and then compacted, against the same rows in plain Parquet.

mod data;
mod queries;

use crate::report::{Ratio, Target};
use crate::shell::{Answer, Cost, Folder, Shell};
use crate::{Result, Scale};

const ROUNDS: usize = 2;

pub fn against_parquet(folder: &Folder, scale: Scale) -> Result<Vec<Ratio>> {
    data::write_parquet(folder, scale)?;
    data::load_and_upsert(folder)?;
    let queries = queries::all(scale)?;
    let mut ratios = compare(folder, &queries, "upserted")?;
    data::compact(folder)?;
    ratios.extend(compare(folder, &queries, "compacted")?);
    Ok(ratios)
}

/// Each round starts new processes. The sides take turns by query, so that both meet the same noise.
fn compare(folder: &Folder, queries: &[String], state: &str) -> Result<Vec<Ratio>> {
    let mut best = vec![(Cost::WORST, Cost::WORST); queries.len()];
    for _ in 0..ROUNDS {
        let (mut paimon, mut parquet) = (folder.shell()?, data::shell_on_parquet(folder)?);
        for shell in [&mut paimon, &mut parquet] {
            // As floats, the bounds of Q6 would miss a discount of 0.07.
            shell.run("SET datafusion.sql_parser.parse_float_as_decimal = true")?;
        }
        for ((number, query), best) in (1..).zip(queries).zip(&mut best) {
            let (ours, plain) = (answer(&mut paimon, query)?, answer(&mut parquet, query)?);
            if ours.rows != plain.rows {
                return Err(format!("Q{number}, {state}, differs from plain Parquet").into());
            }
            best.0.keep_best(ours.cost);
            best.1.keep_best(plain.cost);
        }
    }
    let total = Ratio::of_times(
        format!("TPC-H, {state}, against Parquet: {} answers equal", queries.len()),
        best.iter().map(|costs| costs.0).sum(),
        best.iter().map(|costs| costs.1).sum(),
    );
    let each = (1..).zip(best).map(|(n, (ours, plain))| {
        Ratio::of_times(format!("  Q{n}"), ours, plain).wanted(Target::AtMost(1.5))
    });
    Ok([total.wanted(Target::AtMost(1.0))].into_iter().chain(each).collect())
}

/// Q15 is three statements. The rows are sorted, since ORDER BY leaves ties open.
fn answer(shell: &mut Shell, query: &str) -> Result<Answer> {
    let parts =
        query.split_terminator(';').map(|sql| shell.run(sql)).collect::<Result<Vec<_>>>()?;
    let cost = parts.iter().map(|part| part.cost).sum();
    let mut rows: Vec<_> = parts.into_iter().flat_map(|part| part.rows).collect();
    rows.sort();
    Ok(Answer { rows, cost })
}
