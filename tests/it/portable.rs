//! What other engines need of our data files.

use datafusion::parquet::basic::Type;
use datafusion::parquet::file::reader::{FileReader, SerializedFileReader};

use crate::support::Lake;

#[test]
fn the_finest_timestamps_are_int96_unless_version_2_is_asked_for() {
    for (version, physical) in [("v1", Type::INT96), ("v2", Type::INT64)] {
        let (lake, time) = (Lake::new(), "1969-12-31T23:59:59.000000001");
        lake.run(&format!(
            "CREATE TABLE t (fine TIMESTAMP(9), within ARRAY<TIMESTAMP_LTZ(9)>)
             WITH ('parquet.writer.version' = '{version}');
             INSERT INTO t VALUES ('{time}', ['{time}', NULL]), ('2024-01-08', []), (NULL, NULL)"
        ));
        let rows = lake.rows("SELECT * FROM t WHERE fine < '1970-01-01'");
        assert_eq!(rows, [format!("{time} [{time}Z, NULL]")]);
        let bounds = lake.rows("SELECT min_value_stats, max_value_stats FROM t$files").concat();
        assert!(bounds.contains("59.000000001") && bounds.contains("2024-01-08"), "{bounds}");

        let mut files = std::fs::read_dir(lake.path().join("default.db/t/bucket-0")).unwrap();
        let file = std::fs::File::open(files.next().unwrap().unwrap().path()).unwrap();
        let reader = SerializedFileReader::new(file).unwrap();
        let leaves = reader.metadata().file_metadata().schema_descr().columns();
        assert_eq!(
            leaves.iter().map(|leaf| leaf.physical_type()).collect::<Vec<_>>(),
            [physical; 2]
        );
    }
}
