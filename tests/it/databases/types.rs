//! Every type has its documented mapping, and the same value by first copy and by log.

use itertools::Itertools;

use super::mirror::Mirror;
use super::server::{Client, Flavor, Server};

on_servers!(mariadb, mysql, postgres: [every_type_is_the_same_by_copy_and_by_log, unfit_values_stop_or_are_coerced, json_becomes_a_variant_if_the_mapping_says_so]);

/// The source's type, a literal, the Paimon type, and the value as it prints.
type Case = (&'static str, &'static str, &'static str, &'static str);

#[rustfmt::skip]
const MYSQL_AND_MARIADB: &[Case] = &[
    ("TINYINT(1)", "1", "BOOLEAN", "true"),
    ("TINYINT", "-128", "TINYINT", "-128"),
    ("TINYINT UNSIGNED", "255", "SMALLINT", "255"),
    ("YEAR", "2155", "INT", "2155"),
    ("SMALLINT", "-32768", "SMALLINT", "-32768"),
    ("SMALLINT ZEROFILL", "65535", "INT", "65535"),
    ("BIT(1)", "1", "BOOLEAN", "true"),
    ("BIT(10)", "258", "BINARY(2)", "0102"),
    ("BIT(64)", "1", "BINARY(8)", "0000000000000001"),
    ("MEDIUMINT", "-2", "INT", "-2"),
    ("MEDIUMINT UNSIGNED", "16777215", "BIGINT", "16777215"),
    ("YEAR", "0", "INT", "0"),
    ("INT", "-2147483648", "INT", "-2147483648"),
    ("INT UNSIGNED", "4294967295", "BIGINT", "4294967295"),
    ("BIGINT", "-9223372036854775808", "BIGINT", "-9223372036854775808"),
    ("BIGINT UNSIGNED", "18446744073709551615", "DECIMAL(20, 0)", "18446744073709551615"),
    ("FLOAT", "1234567.875", "FLOAT", "1234567.9"),
    ("DOUBLE", "-0.1e-300", "DOUBLE", "-1e-301"),
    ("DECIMAL(38, 9)", "-99999999999999999999999999999.000000001", "DECIMAL(38, 9)", "-99999999999999999999999999999.000000001"),
    ("DECIMAL(4, 4)", "-0.0001", "DECIMAL(4, 4)", "-0.0001"),
    ("DECIMAL(50, 2) ZEROFILL", "0.5", "STRING", "0.50"),
    ("DATE", "'1000-01-01'", "DATE", "1000-01-01"),
    ("DATE", "'0000-00-00'", "DATE", "NULL"),
    ("TIME", "'23:59:59'", "TIME(0)", "23:59:59"),
    ("TIME(1)", "'00:00:00.5'", "TIME(1)", "00:00:00.500"),
    ("TIME(6)", "'01:02:03.0049'", "TIME(3)", "01:02:03.004"),
    ("DATETIME", "'9999-12-31 23:59:59'", "TIMESTAMP(0)", "9999-12-31T23:59:59"),
    ("DATETIME(5)", "'1950-01-01 00:00:00.00001'", "TIMESTAMP(5)", "1950-01-01T00:00:00.000010"),
    ("TIMESTAMP(3) NULL", "'2038-01-19 12:14:07.999'", "TIMESTAMP(3)", "2038-01-19T12:14:07.999"),
    ("TIMESTAMP NULL", "'0000-00-00'", "TIMESTAMP(0)", "NULL"),
    ("POINT", "ST_GeomFromText('POINT(1 2.5)')", "STRING", r#"{"coordinates":[1,2.5],"type":"Point","srid":0}"#),
    ("CHAR(100)", "'a😀  '", "CHAR(100)", "a😀"),
    ("CHAR(3) CHARSET utf16", "'é '", "CHAR(3)", "é"),
    ("VARCHAR(5) CHARSET latin1", "'€é '", "VARCHAR(5)", "€é "),
    ("VARCHAR(300) CHARSET gbk", "'汉字'", "VARCHAR(300)", "汉字"),
    ("VARCHAR(2) CHARSET utf32", "'😀'", "VARCHAR(2)", "😀"),
    ("TINYTEXT CHARSET cp1251", "'жук'", "STRING", "жук"),
    ("LONGTEXT", "''", "STRING", ""),
    ("BINARY(4)", "x'ff00c3'", "VARBINARY(4)", "ff00c300"),
    ("VARBINARY(4)", "x'ff00'", "VARBINARY(4)", "ff00"),
    ("MEDIUMBLOB", "x'00fe'", "BYTES", "00fe"),
    ("ENUM('2', 'it''s é', 'a\\\\b') CHARSET latin1", "'it''s é'", "STRING", "it's é"),
    ("ENUM('a', 'b\\\\c')", "2", "STRING", "b\\c"),
    ("ENUM('a')", "'invalid'", "STRING", ""),
    ("SET('r', 'w', 'é')", "'é,r'", "ARRAY<STRING>", "[r, é]"),
    ("SET('r')", "''", "ARRAY<STRING>", "[]"),
    ("INT INVISIBLE", "7", "INT", "7"),
    ("INT AS (id + 1) VIRTUAL", "DEFAULT", "INT", "2"),
];

#[rustfmt::skip]
const MYSQL: &[Case] = &[
    ("JSON", r#"'{"bb": [1, -70000, 5000000000, 18446744073709551615, true, null], "a": {"é\\n\\u0001": "\\""}}'"#, "STRING",
        r#"{"a": {"é\n\u0001": "\""}, "bb": [1, -70000, 5000000000, 18446744073709551615, true, null]}"#),
    ("JSON", "'[1.0, -0.5, 1e14, 1e15, 1e-15, 1e-16, 1.5e300, 1234567890123456.5]'", "STRING",
        "[1.0, -0.5, 100000000000000.0, 1e15, 0.000000000000001, 1e-16, 1.5e300, 1234567890123456.5]"),
    ("JSON", "JSON_ARRAY(-1.50, DATE '2024-01-02', TIMESTAMP '2024-01-02 03:04:05', TIME '-01:02:03.5', x'cafe')", "STRING",
        r#"[-1.50, "2024-01-02", "2024-01-02 03:04:05.000000", "-01:02:03.500000", "base64:type15:yv4="]"#),
    ("JSON", "'7'", "STRING", "7"),
];

#[rustfmt::skip]
const MARIADB: &[Case] = &[
    ("JSON", r#"'{"b":1,  "a":2}'"#, "STRING", r#"{"b":1,  "a":2}"#),
    ("UUID", "'123e4567-e89b-12d3-a456-426614174000'", "STRING", "123e4567-e89b-12d3-a456-426614174000"),
    ("INET4", "'192.0.2.0'", "STRING", "192.0.2.0"),
    ("INET6", "'2001:db8::'", "STRING", "2001:db8::"),
    ("TEXT UNIQUE", "'hashed'", "STRING", "hashed"),
];

#[rustfmt::skip]
const POSTGRES: &[Case] = &[
    ("bool", "true", "BOOLEAN", "true"),
    ("bit(1)", "B'0'", "BOOLEAN", "false"),
    ("bit(10)", "B'0100000010'", "BINARY(2)", "0102"),
    ("varbit(16)", "B'11'", "BINARY(2)", "0003"),
    ("bytea", r"'\x00ff5c'", "BYTES", "00ff5c"),
    ("int2", "-32768", "SMALLINT", "-32768"),
    ("int8", "9223372036854775807", "BIGINT", "9223372036854775807"),
    ("float4", "'-Infinity'", "FLOAT", "-inf"),
    ("float8", "0.1::float8 + 0.2", "DOUBLE", "0.30000000000000004"),
    ("numeric(8, 3)", "-12.34", "DECIMAL(8, 3)", "-12.340"),
    ("numeric", "0.5", "DECIMAL(38, 18)", "0.500000000000000000"),
    ("numeric", "2 / 3.0", "DECIMAL(38, 18)", "0.666666666666666667"),
    ("date", "'infinity'", "DATE", "9999-12-31"),
    ("timestamp", "'-infinity'", "TIMESTAMP(6)", "0001-01-01T00:00:00"),
    ("numeric(50, 1)", "1", "STRING", "1.0"),
    ("char(4)", "'é'", "CHAR(4)", "é"),
    ("varchar(9)", r"E'a\tb\n\\N '", "VARCHAR(9)", "a\tb\n\\N "),
    ("text", r"'\N'", "STRING", r"\N"),
    ("jsonb", r#"'{"b":1,"a":2}'"#, "STRING", r#"{"a": 2, "b": 1}"#),
    ("uuid", "'123e4567-e89b-12d3-a456-426614174000'", "STRING", "123e4567-e89b-12d3-a456-426614174000"),
    ("mood", "'glad'", "STRING", "glad"),
    ("price", "1.5", "DECIMAL(5, 2)", "1.50"),
    ("date", "'0001-01-01'", "DATE", "0001-01-01"),
    ("time", "'01:02:03.0049'", "TIME(3)", "01:02:03.004"),
    ("timestamp(0)", "'1950-01-01 00:00:01'", "TIMESTAMP(0)", "1950-01-01T00:00:01"),
    ("timestamptz", "'2024-05-01 03:00:00.000001+09'", "TIMESTAMP(6) WITH LOCAL TIME ZONE", "2024-04-30T18:00:00.000001Z"),
    ("interval", "'1 day 2 hours'", "STRING", "1 day 02:00:00"),
    ("int[]", "'{1,NULL,3}'", "ARRAY<INT>", "[1, NULL, 3]"),
    ("varchar(4)[]", r#"ARRAY['a,"b', '\', '']"#, "ARRAY<VARCHAR(4)>", r#"[a,"b, \, ]"#),
    ("bytea[]", r"ARRAY['\x01'::bytea]", "ARRAY<BYTES>", "[01]"),
    ("price[]", "'{2}'", "ARRAY<DECIMAL(5, 2)>", "[2.00]"),
    ("int[][]", "'{{1},{2}}'", "STRING", "{{1},{2}}"),
];

const AS_TEXT: &str = "WITH ('type-mapping' = 'to-string')";

/// Settings under which the log is written differently.
fn log_formats(flavor: Flavor) -> &'static [&'static str] {
    match flavor {
        Flavor::MariaDb => &[
            "SET sql_mode = ''",
            "SET GLOBAL binlog_row_metadata = 'FULL'",
            "SET GLOBAL binlog_row_metadata = 'MINIMAL', GLOBAL log_bin_compress = 1,
                 GLOBAL log_bin_compress_min_len = 10, GLOBAL binlog_checksum = 'NONE'",
        ],
        Flavor::MySql => &[
            "SET sql_mode = ''",
            "SET GLOBAL binlog_row_metadata = 'FULL'",
            "SET binlog_transaction_compression = 1",
        ],
        Flavor::Postgres => {
            &["CREATE TYPE mood AS ENUM ('glad'); CREATE DOMAIN price AS numeric(5, 2)"]
        }
    }
}

fn every_type_is_the_same_by_copy_and_by_log(flavor: Flavor) {
    let (settings, cases): (&[&str], _) = match flavor {
        Flavor::MariaDb => (&[], [MYSQL_AND_MARIADB, MARIADB].concat()),
        Flavor::MySql => (&[], [MYSQL_AND_MARIADB, MYSQL].concat()),
        Flavor::Postgres => {
            (&["datestyle=German", "timezone=Asia/Tokyo", "bytea_output=escape"], POSTGRES.to_vec())
        }
    };
    let server = Server::start(flavor, settings);
    let mut source = server.connect();
    for (round, format) in log_formats(flavor).iter().enumerate() {
        source.run(format);
        check_cases(&server, &mut source, &format!("t{round}"), &cases);
    }
}

fn check_cases(server: &Server, source: &mut Client, table: &str, cases: &[Case]) {
    let mirror = Mirror::of(server);
    let sync = |target: &str| {
        let options = if target.ends_with("text") { AS_TEXT } else { "" };
        mirror.run(&format!(
            "CREATE TABLE IF NOT EXISTS {target} {options} AS TABLE source.shop.{table}"
        ))
    };
    let names = (0..cases.len()).map(|at| format!("c{at}")).join(", ");
    let columns = cases.iter().enumerate().map(|(at, case)| format!("c{at} {}", case.0)).join(", ");
    let values = cases.iter().map(|case| case.1).join(", ");
    source.run(&format!("CREATE TABLE {table} (id INT PRIMARY KEY, {columns})"));
    _ = ["by_log", "log_text"].map(sync);
    source.run(&format!(
        "INSERT INTO {table} (id, {names}) VALUES (3, {values}); INSERT INTO {table} (id) VALUES (2), (4);
         UPDATE {table} SET id = 1 WHERE id = 3; DELETE FROM {table} WHERE id = 4"
    ));
    _ = ["by_log", "log_text", "by_copy", "copy_text"].map(sync);
    for target in ["by_copy", "by_log"] {
        let types = mirror.types(target);
        for (at, (declared, _, paimon, printed)) in cases.iter().enumerate() {
            let value = mirror.rows(&format!("SELECT c{at} FROM {target} WHERE id = 1")).concat();
            assert_eq!(
                (&*types[at + 1], &*value),
                (*paimon, *printed),
                "{declared} of {table} {target}"
            );
        }
    }
    let all = |target| mirror.rows(&format!("SELECT * FROM {target} ORDER BY id"));
    assert_eq!((all("by_log").len(), all("by_log")), (2, all("by_copy")));
    assert_eq!(all("log_text"), all("copy_text"));
    if let Some(at) = cases.iter().position(|case| case.0 == "BIT(10)") {
        assert_eq!(mirror.rows(&format!("SELECT c{at} FROM log_text WHERE id = 1")), ["258"]);
    }
}

fn unfit_values_stop_or_are_coerced(flavor: Flavor) {
    let cases: &[_] = match flavor {
        Flavor::Postgres => &[
            ("numeric", "'NaN'", "NULL"),
            ("timestamp", "'0001-01-01 BC'", "NULL"),
            ("time", "'24:00:00'", "NULL"),
            ("int[]", "'{{1},{2}}'", "NULL"),
        ],
        _ => &[
            ("DATE", "'2020-00-00'", "NULL"),
            ("TIME(2)", "'-00:00:00.01'", "NULL"),
            ("TIME", "'838:59:59'", "NULL"),
        ],
    };
    let server = Server::start(
        flavor,
        if flavor == Flavor::Postgres { &["max_replication_slots=40"] } else { &["sql-mode="] },
    );
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    for (at, (declared, literal, coerced)) in cases.iter().enumerate() {
        let sync = |target: &str, mode: &str| {
            format!(
                "CREATE TABLE IF NOT EXISTS {target} WITH ('sync.unfit-values' = '{mode}') AS TABLE source.shop.t{at}"
            )
        };
        source.run(&format!("CREATE TABLE t{at} (id INT PRIMARY KEY, odd {declared})"));
        mirror.run(&sync(&format!("by_log{at}"), "fail"));
        source.run(&format!("INSERT INTO t{at} VALUES (1, {literal})"));
        for target in [format!("by_log{at}"), format!("by_copy{at}")] {
            mirror.refuses(&sync(&target, "fail"), &["odd", "sync.unfit-values"]);
            mirror.run(&sync(&target, "coerce"));
            assert_eq!(mirror.rows(&format!("SELECT odd FROM {target}")), [*coerced], "{literal}");
        }
    }
}

fn json_becomes_a_variant_if_the_mapping_says_so(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    let sync = "CREATE TABLE IF NOT EXISTS t WITH ('type-mapping' = 'json-to-variant') AS TABLE source.shop.t";
    source.run("CREATE TABLE t (id INT PRIMARY KEY, j JSON)");
    for id in 1..=2 {
        source.run(&format!(r#"INSERT INTO t VALUES ({id}, '{{"a": [{id}]}}')"#));
        mirror.run(sync);
    }
    // MariaDB's JSON is only another name of LONGTEXT.
    let value = if flavor == Flavor::MariaDb { "parse_json(j)" } else { "j" };
    assert_eq!(
        mirror.rows(&format!("SELECT sum(variant_get({value}, '$.a[0]', 'int')) FROM t")),
        ["3"]
    );
    mirror.run(&format!("{sync} /*+ OPTIONS('sync.verify' = 'report') */"));
}
