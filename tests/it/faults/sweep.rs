//! Runs a statement again and again, with a fault at each of its calls in turn.
//!
//! Every write gets every fault. Of the reads, a share picked by `FAULT_SEED` does, or all of
//! them with `FAULT_SEED=all`.

use std::sync::Arc;

use datafusion::common::Result;
use object_store::memory::InMemory;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::store::{Call, Fault, FaultyStore};
use super::{EXPIRE, contents, is_unknown, now, prepared};
use crate::support::{Lake, lines};

const SHARE_OF_READS: f64 = 0.15;

const APPEND: &str = ") WITH ('file.compression' = 'none'";
const SUMMED: &str = ", PRIMARY KEY (k)) WITH ('bucket' = '1', 'merge-engine' = 'aggregation',
    'fields.v.aggregate-function' = 'sum', 'num-sorted-run.compaction-trigger' = '2'";
const KEYED: &str = ", PRIMARY KEY (k)) WITH ('bucket' = '1', 'file.compression' = 'none'";
const INDEXED: &str = ", PRIMARY KEY (k)) WITH ('deletion-vectors.enabled' = 'true'";
const FAMILY: &str = ", PRIMARY KEY (k)) WITH ('bucket' = '1', 'file.compression' = 'none',
    'column-family.cols.f' = 'v'";

const INSERT: &str = "INSERT INTO t VALUES (2, 5, 'c'), (3, 7, 'c')";
const UPDATE: &str = "UPDATE t SET v = v + 1 WHERE k < 10";
const DELETE: &str = "DELETE FROM t WHERE v = 3 AND k < 10";
const MERGE: &str = "MERGE INTO t USING (VALUES (2), (3)) s (k) ON t.k = s.k
    WHEN MATCHED THEN UPDATE SET v = v + 1 WHEN NOT MATCHED THEN INSERT VALUES (s.k, 7, 'c')";
const COMPACT: &str = "CALL sys.compact('default.t')";
const SCRUB: &str = "CALL sys.scrub('default.t')";

/// Doubling commutes with none of the statements, so a lost update shows.
const RIVAL: &str =
    "UPDATE t SET v = v * 2; INSERT INTO t (k, v) VALUES (10, 1); CALL sys.compact('default.t')";
const EXPIRING_RIVAL: &str = "UPDATE t SET v = v * 2; INSERT INTO t (k, v) VALUES (10, 1);
    CALL sys.compact('default.t');
    CALL sys.expire_snapshots(`table` => 'default.t', retain_max => 1, retain_min => 1)";

type Rows = Vec<String>;

struct Sweep {
    files: Arc<InMemory>,
    statement: &'static str,
    /// Whether the statement takes several steps, so that a failure may leave some of them done.
    stepwise: bool,
    /// Must hold once the statement has succeeded undisturbed by rivals.
    goal: fn(&FaultyStore),
}

impl Sweep {
    fn new(table: &str, statement: &'static str) -> Self {
        let files = prepared(&format!(
            "CREATE TABLE t (k INT, v INT, s STRING{table});
             INSERT INTO t VALUES (1, 1, 'secret'), (2, 2, 'a');
             INSERT INTO t VALUES (1, 3, 'b')"
        ));
        Self { files, statement, stepwise: false, goal: |_| {} }
    }

    fn upkeep(table: &str, statement: &'static str, goal: fn(&FaultyStore)) -> Self {
        Self { stepwise: true, goal, ..Self::new(table, statement) }
    }

    fn run(&self) {
        let clean = FaultyStore::over(&self.files);
        clean.victim().run(self.statement);
        (self.goal)(&clean);
        let (before, after) = (self.rows_after(&[]), rows(&clean.witness()).unwrap());
        let rival_only = self.rows_after(&[RIVAL]);
        let both =
            [[RIVAL, self.statement], [self.statement, RIVAL]].map(|order| self.rows_after(&order));

        for (position, call) in chosen(clean.calls()) {
            self.fail(position, Fault::Refuse, &before, &after);
            if call.writes() {
                self.fail(position, Fault::LoseReply, &before, &after);
                self.fail(position, Fault::Crash, &before, &after);
            }
            for rival in [RIVAL, EXPIRING_RIVAL] {
                self.stall(position, rival, &rival_only, &both);
            }
        }
    }

    fn rows_after(&self, statements: &[&str]) -> Rows {
        let lake = Lake::over(Arc::new(self.files.fork()));
        statements.iter().for_each(|sql| drop(lake.run(sql)));
        rows(&lake).unwrap()
    }

    /// Returns the store, the statement's error, the table's rows and a description of it all.
    fn trial(&self, position: usize, fault: Fault) -> (FaultyStore, Option<String>, Rows, String) {
        let store = FaultyStore::over(&self.files);
        store.arm(fault.clone(), move |now, _| now == position);
        let error = store.victim().try_run(self.statement).err().map(|error| error.to_string());
        let story = format!("{fault:?} at call {position}, {:?}, gave {error:?}", store.fired());
        assert!(store.fired().is_some(), "{story}");
        let rows = rows(&store.witness()).unwrap_or_else(|error| panic!("{story}, then {error}"));
        (store, error, rows, story)
    }

    fn fail(&self, position: usize, fault: Fault, before: &Rows, after: &Rows) {
        let (store, error, found, story) = self.trial(position, fault.clone());
        match &error {
            None => assert_eq!(&found, after, "{story}"),
            Some(error) if is_unknown(error) => {
                assert_eq!(fault, Fault::Crash, "one fault must not leave doubt: {story}");
                assert!([before, after].contains(&&found), "{story}");
            }
            Some(_) => {
                assert_eq!(&found, before, "{story}");
                if !self.stepwise && fault != Fault::Crash {
                    let names = |files| contents(files).into_keys().collect::<Vec<_>>();
                    assert_eq!(names(store.files()), names(&self.files), "{story}");
                }
            }
        }
        if error.is_some() && found == *before {
            let lake = store.witness();
            lake.try_run(self.statement).unwrap_or_else(|error| panic!("{story}, then {error}"));
            assert_eq!(&rows(&lake).unwrap(), after, "{story}");
        }
        (self.goal)(&store);
    }

    fn stall(&self, position: usize, rival: &'static str, rival_only: &Rows, both: &[Rows]) {
        let (_, error, found, story) = self.trial(position, Fault::Stall(rival));
        match error {
            None => assert!(both.contains(&found), "{story}: {found:?}"),
            Some(_) if rival == RIVAL => panic!("a lost race must be retried: {story}"),
            Some(error) if is_unknown(&error) => {
                assert!(found == *rival_only || both.contains(&found), "{story}: {found:?}");
            }
            Some(_) => assert_eq!(&found, rival_only, "{story}"),
        }
    }
}

fn chosen(calls: Vec<Call>) -> Vec<(usize, Call)> {
    let (seed, share) = match std::env::var("FAULT_SEED").as_deref() {
        Ok("all") => (0, 1.0),
        Ok(seed) => (seed.parse().expect("FAULT_SEED is a number or 'all'"), SHARE_OF_READS),
        Err(_) => (0, SHARE_OF_READS),
    };
    let mut random = StdRng::seed_from_u64(seed);
    calls
        .into_iter()
        .enumerate()
        .filter(|(_, call)| call.writes() || random.random_bool(share))
        .collect()
}

fn rows(lake: &Lake) -> Result<Rows> {
    let mut rows = lines(&lake.try_run("SELECT * FROM t")?);
    rows.sort();
    Ok(rows)
}

fn is_compacted(store: &FaultyStore) {
    assert_eq!(
        store.witness().rows("SELECT sum(record_count) FROM t$files WHERE level > 0"),
        ["2"]
    );
}

/// A second run must also have deleted what the first left behind.
fn is_expired(store: &FaultyStore) {
    let lake = store.witness();
    assert_eq!(lake.rows("SELECT count(*) FROM t$snapshots"), ["1"]);
    let data_files = contents(store.files()).into_keys().filter(|name| name.contains("/bucket-"));
    assert_eq!(lake.rows("SELECT count(*) FROM t$files"), [data_files.count().to_string()]);
}

fn holds(store: &FaultyStore, text: &str) -> bool {
    let has = |bytes: &[u8], text: &[u8]| bytes.windows(text.len()).any(|window| window == text);
    contents(store.files()).values().any(|bytes| {
        let records: Result<Vec<_>, _> =
            apache_avro::Reader::new(&bytes[..]).map(|reader| reader.flatten().collect());
        let as_numbers = format!("{:?}", text.as_bytes());
        let decoded = format!("{:?}", records.unwrap_or_default());
        has(bytes, text.as_bytes()) || decoded.contains(as_numbers.trim_matches(['[', ']']))
    })
}

/// A killed compaction may leave a manifest that names old files, with their statistics. It looks
/// like a running writer's, so scrub must count it, and remove it once `older_than` allows.
fn is_scrubbed(store: &FaultyStore) {
    if store.has_crashed() && holds(store, "secret") {
        let lake = store.witness();
        assert!(!lake.rows(SCRUB)[0].ends_with(" 0"), "orphans_left must not be 0");
        lake.run(&format!("CALL sys.scrub(`table` => 'default.t', older_than => '{}')", now()));
    }
    assert!(!holds(store, "secret"));
}

fn is_joined(store: &FaultyStore) {
    let marked = contents(store.files()).into_iter().filter(|(name, bytes)| {
        name.contains("/schema/") && String::from_utf8_lossy(bytes).contains("JOIN_COLUMN_FILES")
    });
    assert_eq!(marked.count(), 0);
    let last = "SELECT base_manifest_list FROM t$snapshots ORDER BY snapshot_id DESC LIMIT 1";
    assert!(!store.witness().rows(last)[0].contains("JOIN_COLUMN_FILES"));
}

fn expiry_of(table: &str) -> Sweep {
    let sweep = Sweep::upkeep(table, EXPIRE, is_expired);
    Lake::over(sweep.files.clone()).run(COMPACT);
    sweep
}

fn scrub_of(table: &str) -> Sweep {
    let sweep = Sweep::upkeep(table, SCRUB, is_scrubbed);
    assert!(holds(&FaultyStore::over(&sweep.files), "secret"));
    sweep
}

macro_rules! sweeps {
    ($($name:ident: $sweep:expr;)*) => {$(
        #[test]
        fn $name() {
            $sweep.run();
        }
    )*};
}

sweeps! {
    insert_into_an_append_table: Sweep::new(APPEND, INSERT);
    insert_that_compacts: Sweep::new(SUMMED, INSERT);
    insert_with_a_hash_index_and_vectors: Sweep::new(INDEXED, INSERT);
    insert_into_a_table_with_a_family: Sweep::new(FAMILY, INSERT);
    overwrite: Sweep::new(KEYED, "INSERT OVERWRITE t VALUES (4, 4, 'd')");
    update_of_an_append_table: Sweep::new(APPEND, UPDATE);
    update_by_upsert: Sweep::new(KEYED, UPDATE);
    update_by_patch: Sweep::new(FAMILY, UPDATE);
    delete_from_an_append_table: Sweep::new(APPEND, DELETE);
    delete_by_upsert: Sweep::new(INDEXED, DELETE);
    delete_by_rewrite: Sweep::new(SUMMED, "DELETE FROM t WHERE k = 1");
    merge_by_upsert: Sweep::new(KEYED, MERGE);
    merge_by_patch: Sweep::new(FAMILY, MERGE);
    alter: Sweep::new(KEYED, "ALTER TABLE t ADD c INT");
    alter_of_a_table_with_a_family: Sweep::new(FAMILY, "ALTER TABLE t ADD c INT");
    compaction: Sweep::upkeep(KEYED, COMPACT, is_compacted);
    compaction_of_a_table_with_a_family: Sweep::upkeep(FAMILY, COMPACT, is_compacted);
    expiry: expiry_of(KEYED);
    expiry_of_a_table_with_a_family: expiry_of(FAMILY);
    scrub: scrub_of(KEYED);
    scrub_of_a_table_with_a_family: scrub_of(FAMILY);
    join: Sweep::upkeep(FAMILY, "CALL sys.join_column_files('default.t')", is_joined);
}
