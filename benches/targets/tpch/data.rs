//! The eight tables, as one Parquet file each and as Paimon tables.
//!
//! A tenth of `lineitem` and `orders` is loaded with wrong values and then upserted with the true
//! ones, so the merged rows are TPC-H's own, and an old version that survives changes an answer.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{BufWriter, Write};

use tpchgen::{csv, generators};

use crate::shell::{Folder, Shell};
use crate::{Result, Scale};

struct Table {
    name: &'static str,
    key: &'static str,
    columns: &'static str,
    /// Columns and their values before the upsert.
    stale: &'static [(&'static str, &'static str)],
    generate: fn(f64, File) -> Result<()>,
}

const TABLES: [Table; 8] = [
    Table {
        name: "region",
        key: "r_regionkey",
        columns: "r_regionkey BIGINT, r_name STRING, r_comment STRING",
        stale: &[],
        generate: |s, to| write(generators::RegionGenerator::new(s, 1, 1), csv::RegionCsv::new, to),
    },
    Table {
        name: "nation",
        key: "n_nationkey",
        columns: "n_nationkey BIGINT, n_name STRING, n_regionkey BIGINT, n_comment STRING",
        stale: &[],
        generate: |s, to| write(generators::NationGenerator::new(s, 1, 1), csv::NationCsv::new, to),
    },
    Table {
        name: "supplier",
        key: "s_suppkey",
        columns: "s_suppkey BIGINT, s_name STRING, s_address STRING, s_nationkey BIGINT, \
                  s_phone STRING, s_acctbal DECIMAL(15,2), s_comment STRING",
        stale: &[],
        generate: |s, to| {
            write(generators::SupplierGenerator::new(s, 1, 1).iter(), csv::SupplierCsv::new, to)
        },
    },
    Table {
        name: "customer",
        key: "c_custkey",
        columns: "c_custkey BIGINT, c_name STRING, c_address STRING, c_nationkey BIGINT, \
                  c_phone STRING, c_acctbal DECIMAL(15,2), c_mktsegment STRING, c_comment STRING",
        stale: &[],
        generate: |s, to| {
            write(generators::CustomerGenerator::new(s, 1, 1).iter(), csv::CustomerCsv::new, to)
        },
    },
    Table {
        name: "part",
        key: "p_partkey",
        columns: "p_partkey BIGINT, p_name STRING, p_mfgr STRING, p_brand STRING, p_type STRING, \
                  p_size INT, p_container STRING, p_retailprice DECIMAL(15,2), p_comment STRING",
        stale: &[],
        generate: |s, to| write(generators::PartGenerator::new(s, 1, 1), csv::PartCsv::new, to),
    },
    Table {
        name: "partsupp",
        key: "ps_partkey, ps_suppkey",
        columns: "ps_partkey BIGINT, ps_suppkey BIGINT, ps_availqty INT, \
                  ps_supplycost DECIMAL(15,2), ps_comment STRING",
        stale: &[],
        generate: |s, to| {
            write(generators::PartSuppGenerator::new(s, 1, 1).iter(), csv::PartSuppCsv::new, to)
        },
    },
    Table {
        name: "orders",
        key: "o_orderkey",
        columns: "o_orderkey BIGINT, o_custkey BIGINT, o_orderstatus STRING, \
                  o_totalprice DECIMAL(15,2), o_orderdate DATE, o_orderpriority STRING, \
                  o_clerk STRING, o_shippriority INT, o_comment STRING",
        stale: &[("o_orderstatus", "'O'"), ("o_orderpriority", "'5-LOW'"), ("o_totalprice", "0")],
        generate: |s, to| write(generators::OrderGenerator::new(s, 1, 1), csv::OrderCsv::new, to),
    },
    Table {
        name: "lineitem",
        key: "l_orderkey, l_linenumber",
        columns: "l_orderkey BIGINT, l_partkey BIGINT, l_suppkey BIGINT, l_linenumber INT, \
                  l_quantity DECIMAL(15,2), l_extendedprice DECIMAL(15,2), \
                  l_discount DECIMAL(15,2), l_tax DECIMAL(15,2), l_returnflag STRING, \
                  l_linestatus STRING, l_shipdate DATE, l_commitdate DATE, l_receiptdate DATE, \
                  l_shipinstruct STRING, l_shipmode STRING, l_comment STRING",
        stale: &[("l_quantity", "1"), ("l_returnflag", "'N'"), ("l_shipdate", "l_commitdate")],
        generate: |s, to| {
            write(generators::LineItemGenerator::new(s, 1, 1).iter(), csv::LineItemCsv::new, to)
        },
    },
];

impl Table {
    fn definitions(&self) -> String {
        format!("{} NOT NULL", self.columns.replace(", ", " NOT NULL, "))
    }
}

fn write<R, L: Display>(
    rows: impl IntoIterator<Item = R>,
    to_line: impl Fn(R) -> L,
    file: File,
) -> Result<()> {
    let mut out = BufWriter::new(file);
    rows.into_iter().try_for_each(|row| writeln!(out, "{}", to_line(row)))?;
    Ok(out.flush()?)
}

pub fn write_parquet(folder: &Folder, scale: Scale) -> Result<()> {
    let mut shell = folder.shell()?;
    // Keeps the generator's order, so that Parquet's statistics prune by key as Paimon's do.
    shell.run("SET datafusion.execution.target_partitions = 1")?;
    for table @ Table { name, generate, .. } in &TABLES {
        let path = folder.0.join(format!("{name}.csv"));
        generate(scale.0, File::create(&path)?)?;
        shell.run(&format!(
            "CREATE EXTERNAL TABLE {name} ({}) STORED AS CSV LOCATION '{name}.csv' \
             OPTIONS (has_header 'false')",
            table.definitions()
        ))?;
        shell.copy(&format!("SELECT * FROM {name}"), &format!("{name}.parquet"))?;
        shell.run(&format!("DROP TABLE {name}"))?;
        fs::remove_file(path)?;
    }
    Ok(())
}

pub fn load_and_upsert(folder: &Folder) -> Result<()> {
    let mut shell = folder.shell()?;
    for table @ Table { name, key, stale, .. } in &TABLES {
        shell
            .run(&format!("CREATE TABLE {name} ({}, PRIMARY KEY ({key}))", table.definitions()))?;
        let mut insert = |columns: &str, filter: &str| {
            shell
                .run(&format!("INSERT INTO {name} SELECT {columns} FROM '{name}.parquet' {filter}"))
        };
        if stale.is_empty() {
            insert("*", "")?;
            continue;
        }
        let tenth = format!("({}) % 10 = 0", key.replace(',', " +"));
        let spoil = |(column, value): &(&str, &str)| {
            format!("CASE WHEN {tenth} THEN {value} ELSE {column} END AS {column}")
        };
        let spoiled = stale.iter().map(spoil).collect::<Vec<_>>().join(", ");
        insert(&format!("* REPLACE ({spoiled})"), "")?;
        insert("*", &format!("WHERE {tenth}"))?;
    }
    Ok(())
}

pub fn compact(folder: &Folder) -> Result<()> {
    let mut shell = folder.shell()?;
    for Table { name, .. } in &TABLES {
        shell.run(&format!("CALL sys.compact('{name}')"))?;
    }
    Ok(())
}

/// A shell in which the tables' names mean the Parquet files.
pub fn shell_on_parquet(folder: &Folder) -> Result<Shell> {
    let mut shell = folder.shell()?;
    shell.run("CREATE DATABASE IF NOT EXISTS plain")?;
    shell.run("USE plain")?;
    for Table { name, .. } in &TABLES {
        shell.run(&format!(
            "CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION '{name}.parquet'"
        ))?;
    }
    Ok(shell)
}
