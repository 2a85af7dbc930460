//! A sync from Canal files, against its two unavoidable parts: parsing the JSON and a load.

use std::fs::{self, File};
use std::io::{BufWriter, Write};

use crate::report::{Ratio, Target};
use crate::shell::{Cost, Folder};
use crate::{Result, Scale};

const FILES: usize = 4;
/// Name, MySQL type and Paimon type.
const COLUMNS: [(&str, &str, &str); 6] = [
    ("id", "bigint", "BIGINT"),
    ("customer", "int", "INT"),
    ("amount", "decimal(12,2)", "DECIMAL(12, 2)"),
    ("placed", "datetime", "TIMESTAMP(0)"),
    ("note", "varchar(64)", "VARCHAR(64)"),
    ("version", "int", "INT"),
];
const MESSAGES: &str = "CREATE EXTERNAL TABLE messages STORED AS JSON LOCATION 'canal/'";
const JSON_SCAN: &str = "SELECT count(data), count(old), count(`mysqlType`), count(`pkNames`), \
                         max(database), max(`table`), max(type), max(es), max(ts) FROM messages";

pub fn from_canal_files(folder: &Folder, scale: Scale) -> Result<Vec<Ratio>> {
    let updates = scale.of(200_000);
    let inserts = updates * 4;
    write_messages(folder, inserts, updates)?;
    let mut shell = folder.shell()?;
    shell.run(MESSAGES)?;
    let casts = list(|(name, _, kind)| format!("CAST(data[1]['{name}'] AS {kind}) AS {name}"));
    shell.copy(&format!("SELECT {casts} FROM messages"), "rows.parquet")?;
    shell.run(
        "CREATE CATALOG events WITH ('type' = 'files', 'path' = 'canal', 'format' = 'canal-json')",
    )?;

    let columns = list(|(name, _, kind)| format!("{name} {kind}"));
    let (mut sync, mut scan, mut load) = (Cost::WORST, Cost::WORST, Cost::WORST);
    for round in 0..3 {
        let (synced, loaded) = (format!("synced_{round}"), format!("loaded_{round}"));
        let with = "WITH ('bucket' = '2')";
        let statement = format!("CREATE TABLE {synced} {with} AS TABLE events.shop.orders");
        sync.keep_best(shell.run(&statement)?.cost);
        let totals = format!("SELECT count(*), sum(version) FROM {synced}");
        shell.check(&totals, &format!("{inserts},{updates}"))?;
        scan.keep_best(shell.run(JSON_SCAN)?.cost);
        shell.run(&format!("CREATE TABLE {loaded} ({columns}, PRIMARY KEY (id)) {with}"))?;
        let statement = format!("INSERT INTO {loaded} SELECT * FROM 'rows.parquet'");
        load.keep_best(shell.run(&statement)?.cost);
    }
    let label = format!("sync {} changes against JSON scan and load", inserts + updates);
    let floor = [scan, load].into_iter().sum();
    Ok(vec![Ratio::of_times(label, sync, floor).wanted(Target::AtMost(2.0))])
}

/// Each file is synced by a run of its own, so that later commits hide rows of earlier ones.
pub fn with_iceberg(folder: &Folder, scale: Scale) -> Result<Vec<Ratio>> {
    let updates = scale.of(200_000);
    write_messages(folder, updates * 4, updates)?;
    let mut costs = [Cost::WORST; 2];
    for (round, storage) in ["table-location", "disabled"].iter().cycle().take(6).enumerate() {
        let (mut shell, arrived, mut runs) =
            (folder.shell()?, folder.0.join(round.to_string()), Vec::new());
        fs::create_dir(&arrived)?;
        shell.run(&format!("CREATE CATALOG events WITH ('type' = 'files', 'path' = '{round}', 'format' = 'canal-json')"))?;
        for name in (0..FILES).map(|file| format!("{file}.json")) {
            fs::hard_link(folder.0.join("canal").join(&name), arrived.join(name))?;
            let with = format!("WITH ('metadata.iceberg.storage' = '{storage}')");
            runs.push(
                shell
                    .run(&format!(
                        "CREATE TABLE IF NOT EXISTS t{round} {with} AS TABLE events.shop.orders"
                    ))?
                    .cost,
            );
        }
        shell.check(&format!("SELECT sum(version) FROM t{round}"), &updates.to_string())?;
        costs[round % 2].keep_best(runs.into_iter().sum());
    }
    Ok(vec![
        Ratio::of_times("sync with Iceberg metadata against without", costs[0], costs[1])
            .wanted(Target::AtMost(2.0)),
    ])
}

/// One change a message. After every four inserts, an earlier row is updated.
fn write_messages(folder: &Folder, inserts: usize, updates: usize) -> Result<()> {
    let types = list(|(name, kind, _)| format!(r#""{name}":"{kind}""#));
    let (path, changes) = (folder.0.join("canal"), inserts + updates);
    fs::create_dir(&path)?;
    for file in 0..FILES {
        let mut out = BufWriter::new(File::create(path.join(format!("{file}.json")))?);
        for change in changes * file / FILES..changes * (file + 1) / FILES {
            let (kind, number, version, old) = match change % 5 {
                4 => ("UPDATE", change / 5, 1, r#"[{"version":"0"}]"#),
                _ => ("INSERT", change - change / 5, 0, "null"),
            };
            let (row, time) = (row(number * 2_654_435_761 % inserts, version), 1 << 40 | change);
            write!(out, r#"{{"data":[{row}],"database":"shop","es":{time},"isDdl":false,"#)?;
            write!(out, r#""mysqlType":{{{types}}},"old":{old},"pkNames":["id"],"#)?;
            writeln!(out, r#""table":"orders","ts":{time},"type":"{kind}"}}"#)?;
        }
        out.flush()?;
    }
    Ok(())
}

fn row(id: usize, version: usize) -> String {
    let noise = (id as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let values = [
        id.to_string(),
        (noise % 1_000_003).to_string(),
        format!("{}.{:02}", noise % 9_973, noise % 97),
        format!("2026-03-{:02} {:02}:{:02}:00", 1 + noise % 31, noise % 23, noise % 59),
        format!("note {noise:x}"),
        version.to_string(),
    ];
    let fields = COLUMNS.iter().zip(values).map(|((name, ..), v)| format!(r#""{name}":"{v}""#));
    format!("{{{}}}", fields.collect::<Vec<_>>().join(","))
}

fn list(item: impl Fn((&str, &str, &str)) -> String) -> String {
    COLUMNS.map(item).join(",")
}
