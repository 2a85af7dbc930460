//! Crashes and races in the steps that make, fast-forward and delete a branch.

use object_store::ObjectStoreExt;

use super::store::{Fault, FaultyStore};
use super::{EXPIRE, contents, now, prepared};
use crate::support::{Lake, lines};

/// Main and the branch have the same ids for different snapshots and schemas.
const PARTED: &str =
    "CREATE TABLE t (k INT); INSERT INTO t VALUES (1); CALL sys.create_tag('t', 'start');
    CALL sys.create_branch('t', 'b', 'start');
    ALTER TABLE t ADD on_main INT; ALTER TABLE t ADD too INT; INSERT INTO t VALUES (2, 2, 2);
    CALL sys.create_tag('t', 'late');
    ALTER TABLE t$branch_b ADD on_branch STRING;
    INSERT INTO t$branch_b VALUES (3, 'x'); INSERT INTO t$branch_b VALUES (4, 'y')";
const MAIN: [&str; 2] = ["1 NULL NULL", "2 2 2"];
const BRANCH: [&str; 3] = ["1 NULL", "3 x", "4 y"];

fn read(lake: &Lake, table: &str) -> Result<Vec<String>, String> {
    let rows = lake.try_run(&format!("SELECT * FROM {table} ORDER BY k"));
    rows.map(|rows| lines(&rows)).map_err(|error| error.to_string())
}

fn remove_orphans(lake: &Lake) -> Result<Vec<String>, String> {
    let removed =
        lake.try_run(&format!("CALL sys.remove_orphan_files('t$branch_main', '{}')", now()));
    removed.map(|rows| lines(&rows)).map_err(|error| error.to_string())
}

/// Runs the statement with the fault at each of its writes in turn.
fn at_each_write(setup: &str, statement: &str, fault: Fault, check: impl Fn(&Lake, bool)) {
    let files = prepared(setup);
    let clean = FaultyStore::over(&files);
    clean.victim().run(statement);
    assert_eq!(remove_orphans(&clean.witness()).unwrap(), [""; 0]);
    for (position, _) in clean.calls().iter().enumerate().filter(|(_, call)| call.writes()) {
        let store = FaultyStore::over(&files);
        store.arm(fault.clone(), move |now, _| now == position);
        let succeeded = store.victim().try_run(statement).is_ok();
        check(&store.witness(), succeeded);
    }
}

fn fast_forward_survives_crashes(setup: &str) {
    let forward = "CALL sys.fast_forward('t', 'b')";
    at_each_write(setup, forward, Fault::Crash, |lake, _| {
        match read(lake, "t") {
            Ok(rows) => assert_eq!(rows, BRANCH),
            Err(error) => {
                assert!(error.contains("call sys.fast_forward again"), "{error}");
                for refused in ["INSERT INTO t (k) VALUES (9)", "CALL sys.delete_branch('t', 'b')"]
                {
                    assert!(lake.error(refused).contains("has not finished"), "{refused}");
                }
                assert!(remove_orphans(lake).is_err());
            }
        }
        assert_eq!(read(lake, "t$branch_b").unwrap(), BRANCH);
        lake.run(&format!("{forward}; CALL sys.delete_branch('t', 'b'); {EXPIRE}"));
        remove_orphans(lake).unwrap();
        assert_eq!(read(&lake.reopen(), "t").unwrap(), BRANCH);
        assert_eq!(read(lake, "t VERSION AS OF 'start'").unwrap(), ["1"]);
        assert_eq!(lake.rows("SELECT tag_name FROM t$tags"), ["start"]);
        assert_eq!(lake.rows("SELECT schema_id FROM t$schemas ORDER BY 1"), ["0", "1"]);
    });
}

#[test]
fn an_interrupted_fast_forward_to_a_branch_is_refused_by_name_until_it_is_finished() {
    fast_forward_survives_crashes(PARTED);
}

#[test]
fn a_fast_forward_works_after_the_branch_has_expired_what_it_shared_with_main() {
    fast_forward_survives_crashes(&format!("{PARTED}; CALL sys.expire_snapshots('t$branch_b', 1)"));
}

#[test]
fn a_write_that_a_fast_forward_to_a_branch_overtakes_does_not_commit() {
    let store = FaultyStore::over(&prepared(PARTED));
    let forward = Fault::Stall("CALL sys.fast_forward('t', 'b')");
    store.arm(forward, |_, call| call.verb == "put");
    assert!(store.victim().error("INSERT INTO t VALUES (9, 9, 9)").contains("fast-forwarded"));
    assert_eq!(read(&store.witness(), "t").unwrap(), BRANCH);
}

#[test]
fn a_new_branch_appears_whole_or_not_at_all() {
    let create = "CALL sys.create_branch('t', 'c', 'late')";
    for fault in [Fault::Refuse, Fault::Crash] {
        at_each_write(PARTED, create, fault, |lake, _| {
            if let Err(error) = read(lake, "t$branch_c") {
                assert!(error.contains("has no branch 'c'"), "{error}");
                if let Err(error) = lake.try_run(create) {
                    assert!(error.to_string().contains("call sys.delete_branch first"), "{error}");
                    lake.run(&format!("CALL sys.delete_branch('t', 'c'); {create}"));
                }
            }
            assert_eq!(read(lake, "t$branch_c").unwrap(), MAIN);
        });
    }
}

#[test]
fn a_branch_is_not_made_from_a_tag_whose_files_go_meanwhile() {
    let setup = format!("{PARTED}; INSERT OVERWRITE t VALUES (5, 5, 5); {EXPIRE}");
    let rival = Fault::Stall("CALL sys.delete_tag('t', 'late')");
    at_each_write(&setup, "CALL sys.create_branch('t', 'c', 'late')", rival, |lake, succeeded| {
        match succeeded {
            true => assert_eq!(read(lake, "t$branch_c").unwrap(), MAIN),
            false => assert_eq!(lake.rows("SELECT branch_name FROM t$branches"), ["b"]),
        }
    });
}

#[test]
fn a_branch_is_gone_from_the_first_step_of_its_deletion() {
    let delete = "CALL sys.delete_branch('t', 'b')";
    at_each_write(PARTED, delete, Fault::Crash, |lake, _| {
        assert!(read(lake, "t$branch_b").unwrap_err().contains("has no branch 'b'"));
        if let Err(error) = lake.try_run(delete) {
            assert!(error.to_string().contains("has no branch 'b'"), "{error}");
        }
        assert_eq!(read(lake, "t").unwrap(), MAIN);
        lake.run("CALL sys.create_branch('t', 'b')");
        assert_eq!(read(lake, "t$branch_b").unwrap(), [""; 0]);
    });
}

#[test]
fn an_expiry_goes_on_when_another_branch_expires_what_it_is_reading() {
    let rival =
        "INSERT OVERWRITE t$branch_b VALUES (7, 'z'); CALL sys.delete_tag('t$branch_b', 'start');
        CALL sys.expire_snapshots('t$branch_b', 1)";
    let files = prepared(&format!("{PARTED}; INSERT OVERWRITE t VALUES (5, 5, 5)"));
    let store = FaultyStore::over(&files);
    let list =
        Lake::over(files).rows("SELECT delta_manifest_list FROM t$branch_b$snapshots").remove(2);
    store.arm(Fault::Stall(rival), move |_, call| call.path.as_ref().ends_with(&list));
    assert_eq!(store.victim().rows(EXPIRE), ["2"]);
    assert!(store.fired().is_some());
    assert_eq!(read(&store.witness(), "t$branch_b").unwrap(), ["7 z"]);
}

#[test]
fn a_damaged_branch_can_be_deleted() {
    let store = FaultyStore::over(&prepared(PARTED));
    let lake = store.witness();
    for file in ["snapshot/snapshot-2", "schema/schema-1"] {
        let path = format!("warehouse/default.db/t/branch/branch-b/{file}").into();
        lake.block_on(store.files().put(&path, "{".into())).unwrap();
    }
    lake.run("CALL sys.delete_branch('t', 'b')");
    assert!(contents(store.files()).keys().all(|name| !name.contains("/branch/")));
    assert_eq!(read(&lake, "t").unwrap(), MAIN);
}
