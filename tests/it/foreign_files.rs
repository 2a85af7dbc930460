//! Far times, time zones and missing columns in the data files of other engines.
//! `tests/golden/README.md` says how each table was made.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BinaryArray, RecordBatch};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_writer::ArrowWriterOptions;
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::file::properties::WriterProperties;

use crate::golden::lake_with;
use crate::support::{Lake, lines};

fn check_far_times(table: &str) {
    let lake = lake_with(table);
    for column in ["until", "history", "span"] {
        let error = lake.error(&format!("SELECT {column} FROM {table}"));
        assert!(error.contains(&format!("column {column}, 9999-12-31 23:59:59")), "{error}");
    }
    lake.error(&format!("SELECT k FROM {table} WHERE until > '2100-01-01'"));
    lake.error(&format!("SELECT max(until) FROM {table}"));
    lake.error(&format!("CALL sys.compact('{table}')"));
    assert_eq!(
        lake.rows(&format!(
            "SELECT until, history[1], span['to'] FROM {table} WHERE k > 2 ORDER BY k"
        )),
        [["1960-01-01T01:01:01.123456789"; 3].join(" "), "NULL NULL NULL".into()]
    );

    // The way out that the error names.
    lake.run(&format!(
        "ALTER TABLE {table} MODIFY until STRING; ALTER TABLE {table} MODIFY history ARRAY<STRING>;
         ALTER TABLE {table} MODIFY span STRING"
    ));
    let far = format!("SELECT until, history[1], span FROM {table} WHERE k < 3 ORDER BY k");
    let expected = ["9999-12-31 23:59:59.999999999", "1600-02-29 00:00:00.000000001"]
        .map(|time| format!("{time} {time} {{{time}}}"));
    assert_eq!(lake.rows(&far), expected);
    lake.run(&format!("CALL sys.compact('{table}')"));
    assert_eq!(lake.rows(&far), expected);
}

#[test]
fn a_far_time_in_int96_is_never_wrapped() {
    check_far_times("far_parquet");
}

#[test]
#[cfg(feature = "orc")]
fn a_far_time_in_orc_is_never_wrapped() {
    check_far_times("far_orc");
}

#[test]
#[cfg(feature = "orc")]
fn orc_times_do_not_depend_on_their_writers_zone() {
    let times = [
        "1850-06-01T12:00:00",
        "1960-01-01T01:01:01.123",
        "2024-01-01T12:00:00",
        "2024-07-01T12:00:00",
        "9999-07-01T12:00:00",
    ];
    // Each time from each of two zones.
    let expected = times.map(|time| format!("{time} {time}Z {time}Z 2"));
    let lake = lake_with("zones_orc");
    let all =
        "SELECT wall, instant, by_name['a'], count(*) FROM zones_orc GROUP BY 1, 2, 3 ORDER BY 1";
    assert_eq!(lake.rows(all), expected);
    lake.run("CALL sys.compact('zones_orc')");
    assert_eq!(lake.rows(all), expected);
}

#[test]
#[cfg(feature = "orc")]
fn an_orc_file_without_a_zone_is_read_where_its_bounds_settle_the_offset() {
    let lake = lake_with("instants_orc");
    let first_file = "SELECT instant FROM instants_orc WHERE k < 3 ORDER BY k";
    assert_eq!(lake.rows(first_file), ["2024-01-01T12:00:00Z", "2024-07-01T12:00:00Z"]);

    // Between two winters, New York cannot be told from Panama.
    let summer = "SELECT instant FROM instants_orc WHERE k = 4";
    assert!(lake.error(summer).contains("orc.timestamp-ltz.legacy.zone"));
    let declare =
        |zone| format!("ALTER TABLE instants_orc SET ('orc.timestamp-ltz.legacy.zone' = '{zone}')");
    assert!(lake.error(&declare("New York")).contains("a time zone such as"));
    // A zone that the bounds rule out shifts nothing.
    lake.run(&declare("UTC"));
    assert_eq!(lake.rows(first_file), ["2024-01-01T12:00:00Z", "2024-07-01T12:00:00Z"]);
    assert!(lake.error(summer).contains("orc.timestamp-ltz.legacy.zone"));
    lake.run(&declare("America/New_York"));
    assert_eq!(lake.rows(summer), ["2024-07-01T12:00:00Z"]);
}

#[test]
#[cfg(feature = "orc")]
fn pypaimons_orc_times_before_1970_are_read() {
    let times =
        ["1960-01-01T01:01:01.123", "1969-12-31T23:59:59.999999", "2024-07-01T12:00:00.500"];
    let rows = lake_with("py_orc").rows("SELECT wall, instant, list[2] FROM py_orc ORDER BY 1");
    assert_eq!(rows, times.map(|time| format!("{time} {time}Z {time}")));
}

#[test]
#[cfg(feature = "orc")]
fn what_a_migrated_file_lacks_is_null() {
    let lake = lake_with("migrated");
    let check = || {
        let all = "SELECT id, name, point['x'], point['at'], added FROM migrated ORDER BY id";
        let expected = [
            "1 parquet NULL 9999-12-31T00:00:00 NULL",
            "2 orc 7 NULL NULL",
            "3 numbered NULL NULL NULL",
            "4 avro 8 NULL NULL",
        ];
        assert_eq!(lake.rows(all), expected);
        assert_eq!(lake.rows("SELECT added FROM migrated"), ["NULL"; 4]);
        assert_eq!(lake.rows("SELECT count(*) FROM migrated WHERE added IS NULL"), ["4"]);
        assert_eq!(lake.rows("SELECT id FROM migrated WHERE name = 'parquet'"), ["1"]);
    };
    check();
    lake.run("CALL sys.compact('migrated')");
    assert_eq!(lake.rows("SELECT count(*) FROM migrated$files"), ["1"]);
    check();
}

#[test]
fn text_that_a_file_calls_bytes_must_still_be_utf8() {
    let query = |value: &[u8], encoding| {
        let lake = Lake::new();
        lake.run("CREATE TABLE t (s STRING); INSERT INTO t VALUES ('a')");
        let files = format!("{}/**/data-*.parquet", lake.path().display());
        let path = glob::glob(&files).unwrap().next().unwrap().unwrap();
        let column = Arc::new(BinaryArray::from(vec![value])) as ArrayRef;
        let rows = RecordBatch::try_from_iter([("s", column)]).unwrap();
        let properties =
            WriterProperties::builder().set_dictionary_enabled(false).set_encoding(encoding);
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true);
        let mut writer =
            ArrowWriter::try_new_with_options(Vec::new(), rows.schema(), options).unwrap();
        writer.write(&rows).unwrap();
        let mut bytes = writer.into_inner().unwrap();
        // A file must have the size that its manifest gives, and may have any bytes before its
        // footer.
        let footer = bytes.len()
            - 8
            - u32::from_le_bytes(bytes[bytes.len() - 8..][..4].try_into().unwrap()) as usize;
        let padding = path.metadata().unwrap().len() as usize - bytes.len();
        bytes.splice(footer..footer, vec![0; padding]);
        std::fs::write(path, bytes).unwrap();
        lake.reopen().try_run("SELECT s FROM t").map(|batches| lines(&batches))
    };
    for encoding in [Encoding::PLAIN, Encoding::DELTA_BYTE_ARRAY] {
        assert_eq!(query(b"a", encoding).unwrap(), ["a"]);
        let error = query(&[0xb1], encoding).unwrap_err().to_string();
        assert!(error.contains("UTF-8") && error.contains("data-"), "{error}");
    }
}
