//! The REST catalog, against a service on loopback.

mod dlf;
mod faults;
mod pypaimon;
mod refusals;
pub mod server;
#[cfg(feature = "sqllogictest")]
mod sql_files;
mod statements;
mod vending;

use crate::support::Lake;
use server::{Server, TOKEN, WAREHOUSE};

impl Server {
    pub fn options(&self) -> [(&'static str, String); 5] {
        [
            ("metastore", "rest".to_owned()),
            ("uri", format!("http://127.0.0.1:{}", self.port)),
            ("warehouse", WAREHOUSE.to_owned()),
            ("token.provider", "bear".to_owned()),
            ("token", TOKEN.to_owned()),
        ]
    }

    /// A session in the catalog `rest`, with more options, each after a comma.
    pub fn session_with(&self, more: &str) -> Lake {
        let options = self.options().map(|(key, value)| format!("'{key}' = '{value}'")).join(", ");
        let lake = Lake::new();
        lake.run(&format!(
            "CREATE CATALOG rest WITH ('type' = 'paimon', {options} {more}); USE CATALOG rest"
        ));
        lake
    }

    pub fn session(&self) -> Lake {
        self.session_with("")
    }
}

/// A service, and a session in it that has run the statements.
fn served(statements: &str) -> (Server, Lake) {
    let server = Server::start();
    let lake = server.session();
    lake.run(statements);
    (server, lake)
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "'{part}' is not in: {text}");
}
