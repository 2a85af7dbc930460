use std::sync::Arc;

use datafusion::parquet::data_type::{Int96, Int96Type};
use datafusion::parquet::file::writer::SerializedFileWriter;
use datafusion::parquet::schema::parser::parse_message_type;

use super::Folder;

fn written(format: &str, queries: &[&str]) -> Folder {
    let folder = Folder::new();
    for (index, query) in queries.iter().enumerate() {
        folder.rows(&format!("COPY (SELECT {query}) TO '@/{index}.{format}'"));
    }
    folder
}

#[test]
fn columns_match_by_name_in_a_type_that_holds_them_all() {
    let queries = [
        "CAST(1 AS INT) AS id, CAST(1.5 AS DECIMAL(2, 1)) AS d, named_struct('a', 1) AS r, NULL AS n",
        "named_struct('b', 'x', 'a', 2) AS r, 100 AS d, 5000000000 AS \"ID\", true AS more",
    ];
    for format in ["parquet", "arrow"] {
        let folder = written(format, &queries);
        assert_eq!(
            folder.load("", "'@'"),
            ["1 1.5 {a: 1, b: NULL} NULL NULL", "5000000000 100.0 {a: 2, b: x} NULL true"]
        );
        let totals = "SELECT count(*), count(more), min(id), max(d) FROM '@'";
        assert_eq!(folder.rows(totals), ["2 1 1 100.0"]);
        assert_eq!(folder.rows("SELECT id FROM '@' WHERE more IS NULL AND d < 2"), ["1"]);
    }
}

#[test]
fn integers_join_doubles_only_if_none_is_rounded() {
    assert_eq!(written("parquet", &["7 AS v", "0.5e0 AS v"]).load("", "'@'"), ["0.5", "7.0"]);
    let folder = written("parquet", &["9007199254740993 AS v", "0.5e0 AS v"]);
    folder.refuses("SELECT * FROM '@'", "no type holds both");
}

#[test]
fn bounds_that_leave_nan_out_do_not_replace_it() {
    let folder = written("parquet", &["unnest([1e0, CAST('NaN' AS DOUBLE)]) AS v"]);
    assert_eq!(folder.load("", "'@'"), ["1.0", "NaN"]);
}

#[test]
fn a_column_in_both_a_file_and_its_folder_is_one_column() {
    let folder = Folder::new();
    folder.rows("COPY (SELECT 1 AS id, 2024 AS y) TO '@/y=2024/m=1/f.parquet'");
    folder.rows("COPY (SELECT 2 AS id, 2025 AS y) TO '@/y=2025/m=2/f.parquet'");
    assert_eq!(
        folder.rows("SELECT id, y + 1, m FROM '@/*/*/*.parquet' WHERE m = '2'"),
        ["2 2026 2"]
    );
}

/// A file of INT96 timestamps, each a Julian day and its nanoseconds.
fn int96(times: &[(u32, u32)]) -> Vec<u8> {
    let schema = Arc::new(parse_message_type("message m { required int96 v; }").unwrap());
    let mut file = SerializedFileWriter::new(Vec::new(), schema, Default::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let times: Vec<_> =
        times.iter().map(|&(day, nanos)| Int96::from(vec![nanos, 0, day])).collect();
    column.typed::<Int96Type>().write_batch(&times, None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    file.into_inner().unwrap()
}

#[test]
fn int96_keeps_far_years_and_nanoseconds() {
    let (folder, epoch, last_day) = (Folder::new(), 2_440_588, 5_373_484);
    folder.write("far.parquet", int96(&[(epoch, 1000), (last_day, 0)]));
    folder.write("fine.parquet", int96(&[(epoch, 1)]));
    assert_eq!(
        folder.load("", "'@/far.parquet'"),
        ["1970-01-01T00:00:00.000001", "9999-12-31T00:00:00"]
    );
    assert_eq!(folder.load("", "'@/fine.parquet'"), ["1970-01-01T00:00:00.000000001"]);
    folder.refuses("SELECT * FROM '@'", "'coerce_int96' = 'us'");
    let cut = "SELECT max(v) FROM '@' /*+ OPTIONS('coerce_int96' = 'us') */";
    assert_eq!(folder.rows(cut), ["9999-12-31T00:00:00"]);
}
