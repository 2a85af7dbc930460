//! Each change applies once: over reruns, errors, rivals and lost positions.

use super::*;
use crate::golden::{fill_in, lake_with};

const RESET: &str = "/*+ OPTIONS('sync.reset' = 'true') */";

#[test]
fn a_rerun_takes_only_what_is_new() {
    let feed = Feed::canal([add(1)]);
    feed.run(&sync_with(SUMS));
    assert_eq!(feed.rows(SYNC), ["default.t 0 0 0 current NULL"]);
    assert_eq!(feed.rows("SELECT count(*) FROM t$snapshots"), ["1"]);
    feed.send([add(10)]);
    feed.append("2.jsonl", format!("{}\n", add(100)));
    assert_eq!(feed.synced(SYNC), ["1 111"]);
    std::fs::remove_file(feed.file("2.jsonl")).unwrap();
    feed.send([with(canal("UPDATE", 1, &[("n", "int", "1000")]), "old", json!([{"n": "1"}]))]);
    assert_eq!(feed.synced(SYNC), ["1 1110"]);
}

#[test]
fn the_position_outlives_other_commits_and_expiry() {
    let feed = Feed::canal([add(1)]);
    feed.run(&sync_with(&format!(
        "{SUMS}, 'snapshot.num-retained.min' = '1', 'snapshot.num-retained.max' = '1'"
    )));
    feed.run("INSERT INTO t VALUES (1, 10)");
    feed.run("INSERT INTO t VALUES (1, 100)");
    assert_eq!(feed.synced(SYNC), ["1 111"]);
}

#[test]
fn a_lost_position_is_refused() {
    let feed = Feed::canal([typed(1, "int", "1")]);
    feed.run(&sync_with("'snapshot.num-retained.min' = '1', 'snapshot.num-retained.max' = '1'"));
    feed.run("INSERT INTO t VALUES (2, 2)");
    // As another engine would have committed it.
    let path = feed.path().join("default.db/t/snapshot/snapshot-2");
    let snapshot: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    std::fs::write(&path, with(snapshot, "properties", json!({})).to_string()).unwrap();
    let later = feed.another_session();
    assert!(later.error(SYNC).contains("sync.reset"));
    assert_eq!(later.rows(&format!("{SYNC} {RESET}")), ["default.t 1 0 0 current NULL"]);
    assert_eq!(later.rows(SYNC), ["default.t 0 0 0 current NULL"]);
}

#[test]
fn another_source_or_a_shrunken_file_needs_a_reset() {
    let feed = Feed::canal([typed(1, "int", "1"), of_table("u", typed(2, "int", "2"))]);
    feed.run(SYNC);
    feed.refuses(
        "CREATE TABLE IF NOT EXISTS t AS TABLE events.shop.u",
        &["shop.t", "shop.u", "sync.reset"],
    );
    std::fs::write(feed.file("1.jsonl"), typed(3, "int", "3").to_string()).unwrap();
    feed.refuses(SYNC, &["1.jsonl", "shrunk"]);
    assert_eq!(feed.synced(&format!("{SYNC} {RESET}")), ["1 1", "3 3"]);
}

#[test]
fn a_replaced_file_needs_a_reset() {
    let line = |id: i64| format!("{}\n", typed(id, "int", "0"));
    let feed = Feed::new("canal-json");
    feed.append("1.jsonl", line(1).trim_end());
    feed.run(SYNC);
    feed.append("1.jsonl", format!("\r\n{}", line(2)));
    assert_eq!(feed.synced(SYNC), ["1 0", "2 0"]);
    for text in [format!("{} {}", line(3), line(4)), line(3) + &line(4) + &line(5)] {
        std::fs::write(feed.file("1.jsonl"), text).unwrap();
        feed.refuses(SYNC, &["1.jsonl", "replaced", "sync.reset"]);
    }
    assert_eq!(feed.synced(&format!("{SYNC} {RESET}")), ["1 0", "2 0", "3 0", "4 0", "5 0"]);
}

#[test]
fn a_renamed_file_is_read_on_and_not_again() {
    let feed = Feed::canal([add(1), add(10)]);
    feed.run(&sync_with(SUMS));
    feed.send([add(100)]);
    std::fs::rename(feed.file("1.jsonl"), feed.file("done.jsonl")).unwrap();
    assert_eq!(feed.synced(SYNC), ["1 111"]);

    // The same first line does not make it the same file.
    std::fs::remove_file(feed.file("done.jsonl")).unwrap();
    feed.append("other.jsonl", format!("{}{}\n{}\n", add(1), " ".repeat(2000), add(10000)));
    assert_eq!(feed.synced(SYNC), ["1 10112"]);
}

#[test]
fn a_late_file_that_cannot_be_ordered_stops_until_it_is_allowed() {
    let feed = Feed::canal([add(1)]);
    feed.run(&sync_with(SUMS));
    feed.append("0.jsonl", format!("{}\n", add(10)));
    feed.refuses(SYNC, &["0.jsonl has come after 1.jsonl", "'late-files' = 'apply'"]);
    assert_eq!(feed.synced(&format!("{SYNC} /*+ OPTIONS('late-files' = 'apply') */")), ["1 11"]);
}

#[test]
fn a_rerun_adds_a_computed_column_with_no_new_message() {
    let feed = Feed::canal([typed(1, "int", "1")]);
    feed.run(SYNC);
    let sync = format!("{SYNC} ADD COLUMN twice AS v * 2");
    assert_eq!(feed.synced(&sync), ["1 1 NULL"]);
    feed.send([typed(2, "int", "2")]);
    assert_eq!(feed.synced(&sync), ["1 1 NULL", "2 2 4"]);
}

#[test]
fn a_truncated_shard_takes_rows_with_an_earlier_sequence() {
    let truncate = with(canal("TRUNCATE", 0, &[]), "isDdl", json!(true));
    let feed = Feed::canal([typed(1, "int", "9"), truncate, typed(1, "int", "1")]);
    let sync = "CREATE TABLE t WITH ('sequence.field' = 'v') AS TABLE events.shop.`t.*`";
    assert_eq!(feed.synced(sync), ["shop t 1 1"]);
}

#[test]
fn later_files_wait_for_a_line_that_is_cut_short() {
    let feed = Feed::canal([typed(1, "int", "1")]);
    let line = format!("{}\n", typed(1, "int", "2"));
    feed.append("1.jsonl", &line[..30]);
    feed.append("2.jsonl", format!("{}\n", typed(1, "int", "3")));
    assert_eq!(feed.synced(SYNC), ["1 1"]);
    feed.append("1.jsonl", &line[30..]);
    assert_eq!(feed.synced(SYNC), ["1 3"]);
}

#[test]
fn a_reset_never_counts_a_message_twice() {
    let feed = Feed::canal([add(1)]);
    feed.run(&sync_with(SUMS));
    feed.refuses(&format!("{SYNC} {RESET}"), &["aggregates"]);
}

#[test]
fn every_message_before_a_bad_one_is_committed_and_no_part_of_it() {
    let rows = json!([{"id": "1", "n": "1000000"}, {"id": "1", "n": "x"}]);
    let feed = Feed::canal((0..777).map(|_| add(1)).chain([with(add(0), "data", rows), add(1)]));
    for _ in 0..2 {
        feed.refuses(&sync_with(SUMS), &["line 778"]);
        assert_eq!(feed.table("t"), ["1 777"]);
    }
}

#[test]
fn a_stream_commits_as_it_goes_and_when_it_is_stopped() {
    let feed = Feed::canal([add(1)]);
    let stream = Stream::start(feed.another_session(), "50ms", sync_with(SUMS));
    stream.wait_until(|progress| progress.committed == 1);
    feed.append("2.jsonl", format!("{}\n", add(10)));
    stream.wait_until(|progress| progress.committed == 2 && progress.lag == Some(Duration::ZERO));
    assert_eq!(feed.table("t"), ["1 11"]);
    assert_eq!(stream.stop().unwrap(), ["default.t 2 0 0 current NULL"]);

    feed.append("2.jsonl", format!("{}\n", add(100)));
    let stream = Stream::start(feed.another_session(), "1h", SYNC.to_owned());
    stream.wait_until(|progress| progress.changes == 1);
    assert_eq!(feed.table("t"), ["1 11"]);
    stream.stop().unwrap();
    assert_eq!(feed.table("t"), ["1 111"]);
}

#[test]
fn a_stream_goes_on_when_its_target_is_altered() {
    let feed = Feed::canal([add(1)]);
    let stream = Stream::start(feed.another_session(), "50ms", sync_with(SUMS));
    stream.wait_until(|progress| progress.committed == 1);
    feed.run("ALTER TABLE t ADD note STRING");
    feed.send([insert(1, &[("n", "bigint", "10"), ("note", "text", "hi")])]);
    stream.wait_until(|progress| progress.committed == 2);
    stream.stop().unwrap();
    assert_eq!(feed.table("t"), ["1 11 hi"]);
}

#[test]
fn of_two_rival_syncs_the_slower_commits_nothing() {
    let feed = Feed::canal([add(1)]);
    let slower = Stream::start(feed.another_session(), "1h", sync_with(SUMS));
    slower.wait_until(|progress| progress.changes == 1);
    feed.run(SYNC);
    let error = slower.stop().unwrap_err().to_string();
    assert!(error.contains("another sync is running"), "{error}");
    assert_eq!(feed.synced(SYNC), ["1 1"]);
    assert_eq!(std::fs::read_dir(feed.path().join("default.db/t/bucket-0")).unwrap().count(), 1);
}

#[test]
fn wider_patterns_go_back_for_the_tables_that_were_passed_over() {
    let feed = Feed::canal([of_table("b", add(1)), of_table("a", add(1))]);
    let sync = |tables| {
        format!(
            "CREATE DATABASE IF NOT EXISTS d WITH ({SUMS}) AS DATABASE events.shop INCLUDING {tables}"
        )
    };
    assert_eq!(feed.rows(&sync("TABLE 'a'")), ["d.a 1 0 0 current NULL"]);
    feed.send([of_table("a", add(10))]);
    assert_eq!(
        feed.rows(&sync("ALL TABLES")),
        ["d.a 1 0 0 current NULL", "d.b 1 0 0 current NULL"]
    );
    feed.send([of_table("c", add(5))]);
    assert_eq!(
        feed.rows(&sync("ALL TABLES")),
        ["d.a 0 0 0 current NULL", "d.b 0 0 0 current NULL", "d.c 1 0 0 current NULL"]
    );
    assert_eq!([feed.table("d.a"), feed.table("d.b")], [["1 11"], ["1 1"]]);
}

#[test]
fn a_table_that_could_not_be_created_fails_every_run_but_stops_no_other() {
    let unkeyable = with(of_table("b", add(1)), "pkNames", json!(["missing"]));
    let feed = Feed::canal([of_table("a", add(1)), unkeyable, of_table("a", add(10))]);
    let sync = format!(
        "CREATE DATABASE IF NOT EXISTS d WITH ({SUMS}) AS DATABASE events.shop INCLUDING ALL TABLES"
    );
    for _ in 0..2 {
        feed.refuses(&sync, &["missing", "line 2"]);
        assert_eq!(feed.table("d.a"), ["1 11"]);
    }
    feed.run(&format!("{sync} EXCLUDING TABLE 'b'"));
    assert_eq!(feed.table("d.a"), ["1 11"]);
}

#[test]
fn a_position_of_version_1_resumes() {
    let feed = Feed::with_lake(lake_with("synced_files"), "canal-json");
    let message = r#"{"database":"shop","table":"t","type":"INSERT","pkNames":["id"],"mysqlType":{"id":"int","n":"int"},"isDdl":false,"data":[{"id":"1","n":"1"}]}"#;
    feed.append("0.json", format!("{message}\n{message}\n"));
    feed.run(SYNC);
    let snapshot = std::fs::read(feed.path().join("default.db/t/snapshot/snapshot-1")).unwrap();
    let snapshot: Value = serde_json::from_slice(&snapshot).unwrap();
    let position: Value =
        serde_json::from_str(snapshot["properties"]["sync.position"].as_str().unwrap()).unwrap();
    fill_in(&feed, "synced_files", &[("FOLDER", position["identity"]["folder"].as_str().unwrap())]);
    feed.run("CREATE TABLE IF NOT EXISTS synced_files AS TABLE events.shop.t");
    assert_eq!(feed.table("synced_files"), ["1 2"]);
}
