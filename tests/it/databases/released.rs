//! Positions that an earlier release stored.

use super::mirror::Mirror;
use super::server::{Flavor, Server};
use crate::golden::{fill_in, lake_with};

on_servers!(mariadb, postgres: [a_position_of_version_1_resumes]);

fn a_position_of_version_1_resumes(flavor: Flavor) {
    let server = Server::start(
        flavor,
        &["default-time-zone=+00:00"][..usize::from(flavor != Flavor::Postgres)],
    );
    let (mut source, mut mirror) = (server.connect(), Mirror::of(&server));
    let name = format!("synced_{flavor:?}").to_lowercase();
    mirror.lake = lake_with(&name);
    // The second row is not the target's, which shows whether the table was read again.
    if flavor == Flavor::Postgres {
        source.run("CREATE TABLE t (id INT PRIMARY KEY, note VARCHAR(9)); INSERT INTO t VALUES (1, 'a'), (2, 'unread')");
        source
            .run("CREATE PUBLICATION p FOR TABLE t WITH (publish_via_partition_root); RESET ROLE");
        let offset = source
            .value("SELECT lsn - '0/0' FROM pg_create_logical_replication_slot('s', 'pgoutput')");
        let [id, oid] = ["system_identifier FROM pg_control_system()", "'t'::regclass::oid"]
            .map(|what| source.value(&format!("SELECT {what}")));
        fill_in(&mirror.lake, &name, &[("SERVER", &id), ("OFFSET", &offset), ("OID", &oid)]);
        mirror = mirror.with("slot.name", "s").with("publication.name", "p");
    } else {
        source.run("CREATE TABLE t (id INT PRIMARY KEY, note VARCHAR(9)) CHARSET latin1; INSERT INTO t VALUES (1, 'a'), (2, 'unread')");
        let offset = source.run("SHOW MASTER STATUS")[0][1].clone().unwrap();
        let id = source.value("SELECT concat(@@server_id, ' ', @@log_bin_basename)");
        fill_in(&mirror.lake, &name, &[("SERVER", &id), ("OFFSET", &offset)]);
    }
    source.run("UPDATE t SET note = 'c' WHERE id = 1");
    mirror.run(&format!("CREATE TABLE IF NOT EXISTS {name} AS TABLE source.shop.t"));
    assert_eq!(mirror.rows(&format!("SELECT * FROM {name} ORDER BY id")), ["1 c", "2 b"]);
}
