//! Expiry, rollback, erasure, crashes and rivals leave both views whole.

use itertools::Itertools;

use super::*;

const EXPIRE: &str = "CALL sys.expire_snapshots(`table` => 't', retain_max => 1, retain_min => 1)";
const UPSERT: &str = "INSERT INTO t VALUES (1, 'new'), (101, 'new')";

fn upserted() -> Lake {
    let lake = Lake::new();
    lake.run(&format!(
        "CREATE TABLE t (k INT PRIMARY KEY, v STRING) WITH ('write-only' = 'true', {ON});
         INSERT INTO t SELECT value, 'a secret' FROM generate_series(1, 100); UPDATE t SET v = 'b' WHERE k % 2 = 0"
    ));
    lake
}

fn files(lake: &Lake) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder(lake, "t").join("metadata")).unwrap();
    entries.map(|entry| entry.unwrap().path()).sorted().collect()
}

fn count(lake: &Lake, part: &str) -> usize {
    files(lake)
        .iter()
        .filter(|path| path.file_name().unwrap().to_str().unwrap().contains(part))
        .count()
}

#[test]
#[ignore = "needs pyiceberg and chDB: run scripts/test"]
fn upkeep_keeps_both_views_whole() {
    let lake = upserted();
    follow(
        &lake,
        &[
            "CALL sys.create_tag('t', 'before'); CALL sys.create_branch('t', 'side', 'before')",
            "INSERT INTO t$branch_side VALUES (3, 'side')",
            UPSERT,
            "CALL sys.compact('t')",
            "CALL sys.rollback_to('t', 'before')",
            "DELETE FROM t WHERE k = 5",
            "CALL sys.fast_forward('t', 'side'); CALL sys.delete_branch('t', 'side')",
            EXPIRE,
            "CALL sys.remove_orphan_files('t')",
            "UPDATE t SET v = 'b'; CALL sys.scrub('t', true)",
        ],
    );
    assert_eq!(
        [".json", "list", "manifest", "deletes"].map(|part| count(&lake, part)),
        [1, 1, 1, 0]
    );
    follow(
        &lake,
        &["TRUNCATE TABLE t", &format!("CREATE OR REPLACE TABLE t WITH ({ON}) AS SELECT 1 AS n")],
    );
    lake.run("ALTER TABLE t RENAME TO u");
    assert_agree(&lake, "u");
    lake.run("ALTER TABLE u RESET ('metadata.iceberg.storage')");
    assert!(!folder(&lake, "u").join("metadata/version-hint.text").exists());
}

#[test]
#[ignore = "needs pyiceberg and chDB: run scripts/test"]
fn a_view_that_is_behind_keeps_its_files_and_is_mended() {
    let lake = upserted();
    let before =
        files(&lake).into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect_vec();
    lake.run(&format!("CREATE TABLE old AS SELECT * FROM t; {UPSERT}; CALL sys.compact('t')"));
    files(&lake).iter().for_each(|path| fs::remove_file(path).unwrap());
    before.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
    assert_shows(&lake, "t", "SELECT * FROM old", "true");
    follow(&lake, &[EXPIRE]);
    assert_eq!(lake.rows("SELECT min(snapshot_id) FROM t$snapshots"), ["2"]);
}

#[test]
#[ignore = "needs pyiceberg and chDB: run scripts/test"]
fn lost_and_damaged_metadata_is_made_again() {
    for part in ["hint", ".json", "ledger", "deletes", "-"] {
        let lake = upserted();
        let doomed = files(&lake)
            .into_iter()
            .filter(|path| path.file_name().unwrap().to_str().unwrap().contains(part));
        doomed.for_each(|path| fs::write(path, "damaged").unwrap());
        follow(&lake, &["UPDATE t SET v = 'c' WHERE k % 2 = 1"]);
    }
    for part in ["list", "manifest"] {
        let lake = upserted();
        lake.run("CALL sys.compact('t')");
        let doomed = files(&lake)
            .into_iter()
            .filter(|path| path.file_name().unwrap().to_str().unwrap().contains(part));
        doomed.for_each(|path| fs::remove_file(path).unwrap());
        follow(&lake, &["CALL sys.compact('t')"]);
    }
}

#[test]
#[ignore = "needs pyiceberg and chDB: run scripts/test"]
fn a_fast_forward_brings_the_schema_and_the_options_of_its_branch() {
    let lake = upserted();
    follow(
        &lake,
        &[
            "CALL sys.create_tag('t', 'start'); CALL sys.create_branch('t', 'side', 'start')",
            "ALTER TABLE t ADD w INT; ALTER TABLE t$branch_side DROP v; CALL sys.fast_forward('t', 'side')",
        ],
    );
    lake.run("ALTER TABLE t$branch_side RESET ('metadata.iceberg.storage'); CALL sys.fast_forward('t', 'side')");
    assert!(!folder(&lake, "t").join("metadata/version-hint.text").exists());
}

#[test]
#[ignore = "needs pyiceberg and chDB: run scripts/test"]
fn metadata_that_java_began_is_taken_over() {
    let lake = upserted();
    let mut javas = latest_metadata(&lake, "t");
    files(&lake).iter().for_each(|path| fs::remove_file(path).unwrap());
    (javas["properties"], javas["last-sequence-number"]) = (json!({}), json!(40));
    let written = [
        ("v2.metadata.json", javas.to_string()),
        ("version-hint.text", "2".into()),
        ("snap-1-a.avro", String::new()),
    ];
    written.iter().for_each(|(name, text)| {
        fs::write(folder(&lake, "t").join("metadata").join(name), text).unwrap()
    });
    follow(&lake, &[UPSERT, EXPIRE]);
    let ours = latest_metadata(&lake, "t");
    assert_eq!(
        (&ours["table-uuid"], &ours["last-sequence-number"]),
        (&javas["table-uuid"], &json!(41))
    );
    assert_eq!((count(&lake, "snap-"), count(&lake, ".json")), (0, 1));
}

#[test]
#[ignore = "needs pyiceberg and chDB: run scripts/test"]
fn racing_writers_leave_the_last_commit_shown() {
    let lake = upserted();
    std::thread::scope(|scope| {
        for writer in 0..3 {
            let own = lake.reopen();
            scope.spawn(move || {
                (0..4).for_each(|k| {
                    drop(own.run(&format!("INSERT INTO t VALUES ({k}, '{writer}'); {EXPIRE}")))
                })
            });
        }
    });
    assert_agree(&lake, "t");
}

#[test]
fn an_upsert_writes_only_the_positions_that_it_hides() {
    let lake = upserted();
    for k in (1..40).step_by(2) {
        lake.run(&format!("INSERT INTO t VALUES ({k}, 'new')"));
    }
    let summary = &latest_metadata(&lake, "t")["snapshots"][0]["summary"];
    assert_eq!(summary["total-position-deletes"], "70");
    assert!(
        summary["total-delete-files"].as_str().unwrap().parse::<u32>().unwrap() <= 5,
        "{summary}"
    );
    // The 50 positions of the first UPDATE are still in their first file.
    lake.run(EXPIRE);
    assert_eq!(count(&lake, "3-s2-"), 1);
}

#[test]
#[ignore = "needs pyiceberg and chDB: run scripts/test"]
fn deletes_come_from_mask_files_and_outlast_growth() {
    let lake = crate::masks::upserted(&format!("WITH ({ON})"));
    assert!(crate::masks::uses_masks(&lake));
    follow(
        &lake,
        &[
            "INSERT INTO t VALUES (7, 3), (10, 3)",
            "DELETE FROM t WHERE k % 1000 = 0",
            "INSERT INTO t VALUES (1000, 4)",
            "ALTER TABLE t SET ('bucket.growth-size' = '100 kb'); INSERT INTO t VALUES (11, 5)",
        ],
    );
    assert!(crate::growth::buckets(&lake) > 1);
}
