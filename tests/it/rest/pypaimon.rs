//! Holds the test service to another client, and has that client share a table with ours.

use std::process::Command;

use super::Server;

#[test]
#[ignore = "needs pypaimon: run scripts/test"]
fn its_client_works_with_the_service_and_with_our_tables() {
    let server = Server::start();
    let lake = server.session();
    lake.run(
        "CREATE DATABASE d; CREATE TABLE d.ours (k INT PRIMARY KEY, v STRING) WITH ('bucket' = '2');
         INSERT INTO d.ours VALUES (1, 'a'), (2, 'b'); ALTER TABLE d.ours RENAME COLUMN v TO w;
         UPDATE d.ours SET w = 'B' WHERE k = 2",
    );
    let output = Command::new(std::env::var_os("PYPAIMON_PYTHON").unwrap_or("python3".into()))
        .arg("tests/it/rest/pypaimon_client.py")
        .args(server.options().map(|(key, value)| format!("{key}={value}")))
        .output()
        .expect("needs `python3` on PATH, or in PYPAIMON_PYTHON one that has pypaimon");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(lake.rows("SELECT * FROM d.ours ORDER BY k"), ["1 a", "2 B", "3 c"]);
    lake.run("INSERT INTO d.theirs VALUES (9, 'y', 90)");
    assert_eq!(lake.rows("SELECT * FROM d.theirs ORDER BY k"), ["1 x NULL", "9 y 90"]);
    assert_eq!(lake.rows("SELECT k FROM d.theirs VERSION AS OF 'first'"), ["1"]);
}
