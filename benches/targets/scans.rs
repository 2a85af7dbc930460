//! How loads and scans grow with the rows, and whether one bucket keeps two cores busy.

use crate::report::{Ratio, Target};
use crate::shell::{Cost, Folder};
use crate::{Result, Scale};

/// Needs the values of every column, so that statistics cannot answer it.
const SCAN_ALL: &str = "SELECT sum(id), sum(customer), sum(amount), max(price + 1), \
                        sum(octet_length(status)), max(substr(note, 2, 8)), sum(version)";

pub fn ten_times_the_rows(folder: &Folder, scale: Scale) -> Result<Vec<Ratio>> {
    let rows = scale.of(2_000_000);
    let measure = |rows| -> Result<_> {
        let orders = Orders::generate(folder, rows)?;
        let mut load = orders.load(2)?;
        load.keep_best(orders.load(2)?);
        orders.upsert_a_tenth()?;
        Ok((load, orders.scan()?))
    };
    let ((small_load, small), (large_load, large)) = (measure(rows)?, measure(rows * 10)?);
    let label = |work| format!("{work}: {} rows against {rows}", rows * 10);
    Ok(vec![
        Ratio::of_times(label("load"), large_load, small_load).wanted(Target::AtMost(11.0)),
        Ratio::of_times(label("scan"), large.cost, small.cost).wanted(Target::AtMost(11.0)),
        // The peak includes the caches of footers and masks, hence the allowance.
        Ratio::new(label("scan's peak memory"), large.megabytes, small.megabytes, "MB")
            .wanted(Target::AtMost(1.5)),
    ])
}

pub fn one_bucket(folder: &Folder, scale: Scale) -> Result<Vec<Ratio>> {
    let orders = Orders::generate(folder, scale.of(5_000_000))?;
    orders.load(1)?;
    orders.upsert_a_tenth()?;
    let upserted = orders.scan()?.cost;
    folder.shell()?.run("CALL sys.compact('orders')")?;
    let compacted = orders.scan()?.cost;
    let busy_cores = |(state, cost): (&str, Cost)| {
        let label = format!("one bucket, {state}: CPU against elapsed time");
        Ratio::new(label, cost.cpu_ms, cost.wall_ms, "ms").wanted(Target::AtLeast(1.6))
    };
    Ok([("upserted", upserted), ("compacted", compacted)].map(busy_cores).into())
}

/// The table `orders`, and the Parquet file that it is loaded from.
struct Orders<'a> {
    folder: &'a Folder,
    rows: usize,
}

struct Scan {
    cost: Cost,
    megabytes: f64,
}

impl<'a> Orders<'a> {
    fn generate(folder: &'a Folder, rows: usize) -> Result<Self> {
        // A prime larger than any row count visits each key once, in a scattered order.
        let query = format!(
            "SELECT value * 2654435761 % {rows} AS id, value * 7919 % 1000003 AS customer, \
             value * 104729 % 100003 AS amount, value * 31 % 10007 / 100.0 AS price, \
             'status-' || (value % 7) AS status, md5(CAST(value AS VARCHAR)) AS note, \
             0 AS version FROM range({rows})"
        );
        folder.shell()?.copy(&query, "source.parquet")?;
        Ok(Self { folder, rows })
    }

    fn load(&self, buckets: usize) -> Result<Cost> {
        let mut shell = self.folder.shell()?;
        shell.run("DROP TABLE IF EXISTS orders")?;
        shell.run(&format!(
            "CREATE TABLE orders (id BIGINT, customer BIGINT, amount BIGINT, price DOUBLE, \
             status STRING, note STRING, version BIGINT, PRIMARY KEY (id)) \
             WITH ('bucket' = '{buckets}', 'write-only' = 'true')"
        ))?;
        shell.check("INSERT INTO orders SELECT * FROM 'source.parquet'", &self.rows.to_string())
    }

    fn upsert_a_tenth(&self) -> Result<()> {
        let upsert = "INSERT INTO orders SELECT * REPLACE (1 AS version) FROM 'source.parquet' \
                      WHERE customer % 10 = 0";
        self.folder.shell()?.run(upsert).map(drop)
    }

    /// The best of several first scans, each in a new process.
    fn scan(&self) -> Result<Scan> {
        let merged = "SELECT * REPLACE (CAST(customer % 10 = 0 AS BIGINT) AS version) \
                      FROM 'source.parquet'";
        let expected = self.folder.shell()?.run(&format!("{SCAN_ALL} FROM ({merged})"))?.rows;
        let mut best = Scan { cost: Cost::WORST, megabytes: f64::INFINITY };
        for _ in 0..3 {
            let mut shell = self.folder.shell()?;
            let cost = shell.check(&format!("{SCAN_ALL} FROM orders"), &expected.concat())?;
            best.cost.keep_best(cost);
            best.megabytes = best.megabytes.min(shell.peak_megabytes()?);
        }
        Ok(best)
    }
}
