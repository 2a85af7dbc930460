//! What each index and each order saves a filter, on an append table whose rows came in no order.

use crate::report::Ratio;
use crate::shell::{Cost, Folder};
use crate::{Result, Scale};

const FILES: usize = 40;

/// `id` is unique. `kind` has 500 even values, and is 7 in one row. `x` and `y` are independent, and
/// run from 0 to 999.
const ROWS: &str = "SELECT value * 2654435761 % 4294967291 AS id,
    CASE value WHEN 1000 THEN 7 ELSE value % 9973 * 7919 % 9973 % 500 * 2 END AS kind,
    value * 48271 % 65537 % 1000 AS x, value * 16807 % 104729 % 1000 AS y, md5(CAST(value AS STRING)) AS note";
const ONE_ID: &str = "id = 2654435761";
const BOXES: [&str; 3] = ["x < 50", "y < 50", "x < 200 AND y < 200"];

pub fn indexes_and_clustering(folder: &Folder, scale: Scale) -> Result<Vec<Ratio>> {
    let rows = scale.of(8_000_000);
    let create = |name: &str, option: &str| {
        let options =
            format!("'target-file-row-num' = '{}', 'write-only' = 'true' {option}", rows / FILES);
        folder
            .shell()?
            .run(&format!("CREATE TABLE {name} WITH ({options}) AS {ROWS} FROM range({rows})"))
    };
    create("plain", "")?;
    create("bloom", ", 'file-index.bloom-filter.columns' = 'id'")?;
    create("bitmap", ", 'file-index.bitmap.columns' = 'kind'")?;
    let mut cases = vec![("bloom", ONE_ID), ("bitmap", "kind = 7"), ("bitmap", "kind = 8")];
    for strategy in ["order", "zorder", "hilbert"] {
        create(&format!("`{strategy}`"), "")?;
        folder.shell()?.run(&format!("CALL sys.compact(`table` => '{strategy}', order_strategy => '{strategy}', order_by => 'x,y')"))?;
        cases.extend(BOXES.map(|filter| (strategy, filter)));
    }
    let mut ratios = Vec::new();
    for (table, filter) in cases {
        let query =
            |table: &str| format!("SELECT count(*), max(note) FROM `{table}` WHERE {filter}");
        let expected = folder.shell()?.run(&query("plain"))?.rows.concat();
        let mut costs = [Cost::WORST; 2];
        for (cost, table) in costs.iter_mut().zip([table, "plain"]) {
            for _ in 0..3 {
                cost.keep_best(folder.shell()?.check(&query(table), &expected)?);
            }
        }
        let plan = folder.shell()?.run(&format!("EXPLAIN ANALYZE {}", query(table)))?.rows.concat();
        let opened =
            plan.split_once("files_opened=").and_then(|(_, rest)| rest.split([',', ']']).next());
        let files =
            folder.shell()?.run(&format!("SELECT count(*) FROM `{table}$files`"))?.rows.concat();
        let label =
            format!("{table}, {filter}: {} of {files} files", opened.ok_or("no count of files")?);
        ratios.push(Ratio::of_times(label, costs[0], costs[1]));
    }
    Ok(ratios)
}
