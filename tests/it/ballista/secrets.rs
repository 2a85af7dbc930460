//! What a session sends to the scheduler, as a relay between them sees it.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use itertools::Itertools;
use parking_lot::Mutex;

use super::{Cluster, connected};
use crate::rest::server::{Server, TOKEN};
use crate::s3::{Minio, SECRET};
use crate::support::Lake;

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xB5, 0x2F, 0xFD];
const TABLE: &str =
    "CREATE TABLE t (k INT PRIMARY KEY, v INT) WITH ('bucket' = '2', 'write-only' = 'true')";
const WORK: &str = "INSERT INTO t VALUES (1, 1), (2, 2); INSERT INTO t VALUES (2, 3), (3, 4);
    UPDATE t SET v = v + 1; DELETE FROM t WHERE k = 1; CALL sys.compact('default.t');
    SELECT sum(v) FROM t";

/// Does the work through a relay, and returns all that was sent, with its plans decompressed.
fn sent_by(lake: Lake, cluster: &Cluster) -> String {
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, scheduler) = (relay.local_addr().unwrap().to_string(), cluster.address());
    let sent = Arc::new(Mutex::new(Vec::new()));
    let record = Arc::clone(&sent);
    thread::spawn(move || {
        for session in relay.incoming().flatten() {
            let Ok(scheduler) = TcpStream::connect(&scheduler) else { return };
            let seen = Arc::<Mutex<Vec<u8>>>::default();
            record.lock().push(Arc::clone(&seen));
            pass_on(scheduler.try_clone().unwrap(), session.try_clone().unwrap(), Arc::default());
            pass_on(session, scheduler, seen);
        }
    });
    assert_eq!(connected(lake, &address).rows(WORK), ["9"]);
    let mut bytes = sent.lock().iter().map(|seen| seen.lock().clone()).concat();
    for start in bytes.windows(4).positions(|four| four == ZSTD_MAGIC).collect_vec() {
        let mut plan = Vec::new();
        let _ = zstd::Decoder::new(&bytes[start..]).unwrap().single_frame().read_to_end(&mut plan);
        bytes.extend(plan);
    }
    let text = String::from_utf8_lossy(&bytes).into_owned();
    for part in ["\"Scan\"", "\"Write\"", "\"Change\"", "\"Compact\"", "write-only"] {
        assert!(text.contains(part), "the relay did not see {part}");
    }
    text
}

fn pass_on(mut from: TcpStream, mut to: TcpStream, seen: Arc<Mutex<Vec<u8>>>) {
    to.set_nodelay(true).unwrap();
    thread::spawn(move || {
        let mut buffer = [0; 8192];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            seen.lock().extend(&buffer[..length]);
            if to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Write);
    });
}

#[test]
fn a_key_that_another_engine_stored_in_a_tables_options_does_not_travel() {
    let (cluster, lake) = (Cluster::start(), Lake::new());
    lake.run(TABLE);
    let path = lake.path().join("default.db/t/schema/schema-0");
    let mut schema: serde_json::Value =
        serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    schema["options"]["fs.s3a.secret.key"] = SECRET.into();
    std::fs::write(path, schema.to_string()).unwrap();
    assert!(!sent_by(lake, &cluster).contains(SECRET));
}

#[test]
fn an_executor_uses_its_own_token_for_a_rest_catalog() {
    let service = Server::start();
    let options = service.options().map(|(key, value)| format!("'{key}' = '{value}'")).join(", ");
    let cluster =
        Cluster::with_catalogs(&format!("CREATE CATALOG any WITH ('type' = 'paimon', {options})"));
    let lake = service.session();
    lake.run(TABLE);
    assert!(!sent_by(lake.clone(), &cluster).contains(TOKEN));

    let without = Cluster::start();
    let error = connected(lake, &without.address()).error("SELECT * FROM t");
    assert!(
        error.contains("an executor has no catalog for rest:") && !error.contains(TOKEN),
        "{error}"
    );
}

#[test]
#[ignore = "needs MinIO"]
fn an_executor_uses_its_own_keys_for_s3() {
    let minio = Minio::start();
    let (cluster, lake) = (Cluster::with_catalogs(&minio.catalog(SECRET)), Lake::new());
    lake.run(&format!("{}; {TABLE}", minio.catalog(SECRET)));
    assert!(!sent_by(lake, &cluster).contains(SECRET));
}
