//! MySQL logs no rows for what its foreign keys do.

use super::mirror::{ALL_TABLES, Mirror, table};
use super::server::{Flavor, Server};

on_servers!(mariadb, mysql: [cascades_are_applied_without_reading_a_table, what_a_target_cannot_tell_is_repaired, what_only_innodb_can_compute_is_repaired]);

const TABLES: &str = "
    CREATE TABLE customers (id INT PRIMARY KEY, code VARCHAR(9) UNIQUE, n INT);
    CREATE TABLE orders (id INT PRIMARY KEY, customer INT, n INT,
        FOREIGN KEY (customer) REFERENCES customers (id) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE items (id INT PRIMARY KEY, sale INT, n INT, FOREIGN KEY (sale) REFERENCES orders (id) ON DELETE CASCADE);
    CREATE TABLE notes (id INT PRIMARY KEY, code VARCHAR(9), n INT,
        FOREIGN KEY (code) REFERENCES customers (code) ON DELETE SET NULL ON UPDATE CASCADE);
    CREATE TABLE tree (id INT PRIMARY KEY, parent INT, n INT, FOREIGN KEY (parent) REFERENCES tree (id) ON DELETE CASCADE);
    CREATE TABLE visits (customer INT, n INT, FOREIGN KEY (customer) REFERENCES customers (id) ON DELETE CASCADE ON UPDATE CASCADE);
    INSERT INTO customers VALUES (1, 'ann', 0), (2, 'bo', 0), (3, 'cy', 0), (4, 'di', 0), (9, 'zed', 0);
    INSERT INTO orders VALUES (1, 1, 0), (2, 1, 0), (3, 2, 0), (4, 3, 0), (5, 4, 0), (9, 9, 0);
    INSERT INTO items VALUES (1, 1, 0), (2, 2, 0), (3, 3, 0), (4, 4, 0), (9, 9, 0);
    INSERT INTO notes VALUES (1, 'ANN', 0), (2, 'Bo', 0), (3, 'cy', 0), (9, 'zed', 0);
    INSERT INTO tree VALUES (1, NULL, 0), (2, 1, 0), (3, 2, 0), (4, 3, 0), (5, 1, 0), (9, NULL, 0);
    INSERT INTO visits VALUES (1, 0), (1, 0), (2, 0), (9, 0)";
const NAMES: [&str; 6] = ["customers", "orders", "items", "notes", "tree", "visits"];

fn cascades_are_applied_without_reading_a_table(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    source.run(TABLES);
    mirror.run(ALL_TABLES);
    // A repair would bring these values, which the log does not have.
    let hide = |n: u32| {
        let updates = NAMES.map(|name| {
            format!(
                "UPDATE {name} SET n = {n} WHERE {} = 9",
                if name == "visits" { "customer" } else { "id" }
            )
        });
        server.connect().run(&format!("SET sql_log_bin = 0; {}", updates.join(";")))
    };
    for change in [
        "INSERT INTO orders VALUES (6, 1, 0); UPDATE orders SET customer = 2 WHERE id = 2; INSERT INTO items VALUES (6, 6, 0);
         DELETE FROM customers WHERE id = 1; INSERT INTO customers VALUES (1, 'al', 0); INSERT INTO orders VALUES (1, 1, 0)",
        "UPDATE customers SET id = 7, code = 'bob' WHERE id = 2; UPDATE customers SET id = 2 WHERE id = 3; DELETE FROM customers WHERE id = 7",
        "SET foreign_key_checks = 0; DELETE FROM customers WHERE id = 4; SET foreign_key_checks = 1",
        "INSERT INTO tree VALUES (6, 4, 0); UPDATE tree SET parent = 5 WHERE id = 4; DELETE FROM tree WHERE id = 2",
        "INSERT INTO tree VALUES (10, NULL, 0), (11, 10, 0), (12, 11, 0), (13, 12, 0), (14, 12, 0), (15, NULL, 0);
         UPDATE tree SET parent = 15 WHERE id = 14; UPDATE tree SET parent = 13 WHERE id = 6; DELETE FROM tree WHERE id = 10",
        "DELETE FROM tree WHERE id = 1; REPLACE INTO customers VALUES (2, 'new', 0)",
    ] {
        source.run(change);
        hide(1);
        mirror.run(ALL_TABLES);
        hide(0);
        mirror.assert_equals(&mut source, &NAMES);
    }
}

fn what_a_target_cannot_tell_is_repaired(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    source.run(TABLES);
    source.run("CREATE TABLE late (id INT PRIMARY KEY, customer INT); INSERT INTO late VALUES (1, 2), (2, 3)");
    _ = [ALL_TABLES, &table("items"), &table("orders")].map(|sync| mirror.run(sync));
    source.run(
        "UPDATE notes SET code = 'ánn' WHERE id = 1; DELETE FROM customers WHERE id = 1;
         ALTER TABLE late ADD CONSTRAINT brief FOREIGN KEY (customer) REFERENCES customers (id) ON DELETE CASCADE;
         DELETE FROM customers WHERE id = 2; ALTER TABLE late DROP FOREIGN KEY brief; DELETE FROM customers WHERE id = 3",
    );
    _ = [ALL_TABLES, &table("items"), &table("orders")].map(|sync| mirror.run(sync));
    mirror.assert_equals(&mut source, &[&NAMES[..], &["late"]].concat());
    assert_eq!(mirror.rows("SELECT id FROM orders ORDER BY id"), ["5", "9"]);
    assert_eq!(mirror.rows("SELECT id FROM items"), ["9"]);
}

fn what_only_innodb_can_compute_is_repaired(flavor: Flavor) {
    let server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    source.run(
        "CREATE TABLE p (id INT PRIMARY KEY, e ENUM('a', 'b') UNIQUE, s VARCHAR(3) UNIQUE);
         CREATE TABLE computed (id INT PRIMARY KEY, v INT, w INT AS (v * 2) VIRTUAL,
             FOREIGN KEY (v) REFERENCES p (id) ON UPDATE CASCADE ON DELETE SET NULL);
         CREATE TABLE numbered (id INT PRIMARY KEY, e ENUM('b', 'a'), FOREIGN KEY (e) REFERENCES p (e) ON DELETE CASCADE);
         CREATE TABLE padded (id INT PRIMARY KEY, s CHAR(3), FOREIGN KEY (s) REFERENCES p (s) ON UPDATE CASCADE);
         INSERT INTO p VALUES (1, 'a', 'x'), (2, 'b', 'y'); INSERT INTO computed (id, v) VALUES (1, 1), (2, 2);
         INSERT INTO numbered VALUES (1, 'a'), (2, 'b'); INSERT INTO padded VALUES (1, 'x')",
    );
    mirror.run(ALL_TABLES);
    source.run("UPDATE p SET id = 3, s = 'z ' WHERE id = 1; DELETE FROM p WHERE id = 2");
    mirror.run(ALL_TABLES);
    mirror.assert_equals(&mut source, &["computed", "numbered", "padded"]);
}
