//! A warehouse on a real disk, with files that were damaged or left behind.

use std::fs;
use std::path::{Path, PathBuf};

use super::{EXPIRE, now};
use crate::support::Lake;

fn table_with(options: &str) -> (Lake, PathBuf) {
    let lake = Lake::new();
    lake.run(&format!(
        "CREATE TABLE t (k INT, v INT, PRIMARY KEY (k)) WITH ('bucket' = '1', {options});
         INSERT INTO t VALUES (1, 1), (2, 2); INSERT INTO t VALUES (1, 3)"
    ));
    let folder = lake.path().join("default.db/t");
    (lake, folder)
}

pub fn below(folder: &Path) -> Vec<PathBuf> {
    let children = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = children
        .flat_map(|path| {
            if path.is_dir() { [vec![path.clone()], below(&path)].concat() } else { vec![path] }
        })
        .collect();
    paths.sort();
    paths
}

#[test]
fn a_damaged_file_is_named_or_not_needed() {
    let (lake, table) = table_with("'deletion-vectors.enabled' = 'true'");
    let mut noticed = Vec::new();
    for path in below(&table).into_iter().filter(|path| path.is_file()) {
        let (whole, name) = (fs::read(&path).unwrap(), path.file_name().unwrap().to_str().unwrap());
        // An Avro header ends with the marker that also ends the file.
        let marker = &whole[whole.len().saturating_sub(16)..];
        let header =
            whole.windows(marker.len()).position(|bytes| bytes == marker).unwrap() + marker.len();
        let cuts = [0, whole.len() / 2, header].into_iter().filter(|&cut| cut < whole.len());
        // Without its newest snapshot a table is a sound, older one.
        let missing =
            (!name.starts_with("snapshot-") && !name.starts_with("schema-")).then_some(None);
        for cut in cuts.map(Some).chain(missing) {
            cut.map_or_else(|| fs::remove_file(&path), |cut| fs::write(&path, &whole[..cut]))
                .unwrap();
            match lake.reopen().try_run("SELECT count(*), sum(v) FROM t") {
                Ok(rows) => assert_eq!(crate::support::lines(&rows), ["2 5"], "{name} at {cut:?}"),
                Err(error) => {
                    assert!(error.to_string().contains(name), "{name} at {cut:?}: {error}");
                    noticed.push(name.to_owned());
                }
            }
        }
        fs::write(&path, &whole).unwrap();
    }
    for kind in ["schema-", "snapshot-", "manifest-list-", "index-manifest-", "data-"] {
        assert!(noticed.iter().any(|name| name.starts_with(kind)), "{kind}: {noticed:?}");
    }
}

#[test]
fn hints_are_only_hints() {
    let (lake, table) = table_with("'write-only' = 'true'");
    for (key, hint) in (3..).zip(["", "junk", "1", "-1", "99", "9223372036854775807"]) {
        lake.run(EXPIRE);
        for name in ["LATEST", "EARLIEST"] {
            fs::write(table.join("snapshot").join(name), hint).unwrap();
        }
        lake.run(&format!("INSERT INTO t VALUES ({key}, 0)"));
        assert_eq!(lake.rows("SELECT count(*) FROM t"), [key.to_string()], "{hint}");
    }
}

#[test]
fn orphan_removal_takes_staged_files_and_leaves_strangers() {
    let (lake, table) = table_with("'write-only' = 'true'");
    fs::write(table.join("notes.txt"), "mine").unwrap();
    let before = below(&table);
    for name in ["bucket-0/.killed.tmp", "snapshot/.killed.tmp", "manifest/manifest-lost-0"] {
        fs::write(table.join(name), "x").unwrap();
    }
    assert_eq!(lake.rows("CALL sys.remove_orphan_files('default.t')").len(), 0);
    lake.run(&format!("CALL sys.remove_orphan_files('default.t', '{}')", now()));
    assert_eq!(below(&table), before);
}

#[test]
fn an_expired_partition_leaves_no_folder() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (k INT, p STRING) PARTITIONED BY (p); INSERT INTO t VALUES (1, 'old'), (2, 'new')");
    lake.run(&format!("ALTER TABLE t DROP PARTITION (p = 'old'); {EXPIRE}"));
    let exists = |name: &str| lake.path().join("default.db/t").join(name).exists();
    assert_eq!(["p=old", "p=new"].map(exists), [false, true]);
}

#[test]
fn a_second_drop_finishes_the_first() {
    let (lake, table) = table_with("'write-only' = 'true'");
    fs::rename(&table, table.with_file_name(".dropped-1")).unwrap();
    assert_eq!(lake.rows("SHOW TABLES").len(), 0);
    lake.run("DROP TABLE IF EXISTS t");
    assert_eq!(below(lake.path()), [lake.path().join("default.db")]);
}

#[cfg(unix)]
#[test]
fn drop_follows_no_link() {
    let ((lake, table), outside) =
        (table_with("'write-only' = 'true'"), tempfile::tempdir().unwrap());
    fs::write(outside.path().join("file"), "mine").unwrap();
    std::os::unix::fs::symlink(outside.path(), table.join("link")).unwrap();
    lake.run("DROP TABLE t");
    assert!(!table.exists() && outside.path().join("file").exists());
}
