//! A wrong password, grant, setting or table is reported with its cure before anything is created.

use super::mirror::{Mirror, table};
use super::server::{Flavor, Server};

on_servers!(mariadb, mysql, postgres: [each_mistake_names_its_cure]);

/// A mistake, what its error names, and what undoes it.
type Mistake = (&'static str, &'static str, &'static str);

#[rustfmt::skip]
const MYSQL_AND_MARIADB: &[Mistake] = &[
    ("REVOKE SELECT ON *.* FROM sync@'127.0.0.1'", "GRANT SELECT", "GRANT SELECT ON *.* TO sync@'127.0.0.1'"),
    ("REVOKE REPLICATION SLAVE ON *.* FROM sync@'127.0.0.1'", "REPLICATION SLAVE", "GRANT REPLICATION SLAVE ON *.* TO sync@'127.0.0.1'"),
    ("REVOKE REPLICATION CLIENT ON *.* FROM sync@'127.0.0.1'", "REPLICATION CLIENT", "GRANT REPLICATION CLIENT ON *.* TO sync@'127.0.0.1'"),
    ("SET GLOBAL binlog_format = 'MIXED'", "binlog_format = 'ROW'", "SET GLOBAL binlog_format = 'ROW'"),
    ("SET GLOBAL binlog_row_image = 'NOBLOB'", "binlog_row_image = 'FULL'", "SET GLOBAL binlog_row_image = 'FULL'"),
    ("ALTER TABLE t ENGINE=MyISAM", "ENGINE=InnoDB", "ALTER TABLE t ENGINE=InnoDB"),
    ("ALTER TABLE t ADD odd TEXT CHARSET dec8", "t.odd", "ALTER TABLE t DROP odd"),
];

#[rustfmt::skip]
const MYSQL: &[Mistake] = &[
    ("SET GLOBAL binlog_row_value_options = 'PARTIAL_JSON'", "binlog_row_value_options", "SET GLOBAL binlog_row_value_options = ''"),
];

#[rustfmt::skip]
const MARIADB: &[Mistake] = &[
    ("ALTER TABLE t ADD odd TEXT COMPRESSED", "t.odd", "ALTER TABLE t DROP odd"),
    ("ALTER TABLE t ADD SYSTEM VERSIONING", "system-versioned", "ALTER TABLE t DROP SYSTEM VERSIONING"),
];

#[rustfmt::skip]
const POSTGRES: &[Mistake] = &[
    ("RESET ROLE; ALTER ROLE sync NOREPLICATION", "REPLICATION", "ALTER ROLE sync REPLICATION"),
    ("REVOKE SELECT ON t FROM sync", "GRANT SELECT", "GRANT SELECT ON t TO sync"),
    ("REVOKE CREATE ON DATABASE postgres FROM sync", "CREATE ON DATABASE", "GRANT CREATE ON DATABASE postgres TO sync"),
    ("ALTER TABLE t REPLICA IDENTITY NOTHING", "REPLICA IDENTITY FULL", "ALTER TABLE t REPLICA IDENTITY DEFAULT"),
    ("ALTER TABLE t SET UNLOGGED", "SET LOGGED", "ALTER TABLE t SET LOGGED"),
    ("ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY", "BYPASSRLS", "ALTER TABLE t DISABLE ROW LEVEL SECURITY"),
    ("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id) DEFERRABLE, REPLICA IDENTITY FULL", "DEFERRABLE", "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id), REPLICA IDENTITY DEFAULT"),
];

fn each_mistake_names_its_cure(flavor: Flavor) {
    let (mistakes, setting, named) = match flavor {
        Flavor::MariaDb => ([MYSQL_AND_MARIADB, MARIADB].concat(), "skip-log-bin", "log_bin"),
        Flavor::MySql => {
            ([MYSQL_AND_MARIADB, MYSQL].concat(), "binlog-ignore-db=shop", "binlog_ignore_db")
        }
        Flavor::Postgres => (POSTGRES.to_vec(), "wal-level=replica", "wal_level = logical"),
    };
    let mut server = Server::start(flavor, &[]);
    let (mut source, mirror) = (server.connect(), Mirror::of(&server));
    source.run("CREATE TABLE t (id INT PRIMARY KEY)");
    mirror.with("password", "not-the-one").refuses(&table("t"), &["'password'"]);
    mirror.refuses(&table("missing"), &["shop.missing"]);
    for (mistake, named, undo) in mistakes {
        source.run(mistake);
        mirror.refuses(&table("t"), &[named]);
        assert!(!mirror.has_table("t"), "{mistake}");
        source.run(undo);
    }
    if flavor == Flavor::Postgres {
        assert!(
            source
                .run("SELECT FROM pg_replication_slots UNION ALL SELECT FROM pg_publication")
                .is_empty()
        );
    }
    server.restart(&[setting]);
    mirror.refuses(&table("t"), &[named]);
    assert!(!mirror.has_table("t"));
}
