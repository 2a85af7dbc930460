//! Each `ssl-mode` checks what it promises, and no more.

use super::mirror::{Mirror, table};
use super::server::{Flavor, Server};
use crate::support::issue;

on_servers!(mariadb, mysql, postgres: [each_mode_verifies_what_it_promises]);

/// Restarts the server so that it takes only TLS with a client certificate.
fn demand_certificates(server: &mut Server) {
    let names = match server.flavor {
        Flavor::Postgres => {
            let rules = "host all postgres 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 scram-sha-256 clientcert=verify-ca\n";
            std::fs::write(server.data().join("pg_hba.conf"), rules).unwrap();
            server.give(&server.folder().join("server.key"));
            ["ssl_ca_file", "ssl_cert_file", "ssl_key_file"]
        }
        _ => {
            server.connect().run("ALTER USER sync@'127.0.0.1' REQUIRE X509");
            ["ssl-ca", "ssl-cert", "ssl-key"]
        }
    };
    let files = ["ca.pem", "server.pem", "server.key"].map(|file| server.folder().join(file));
    let mut settings: Vec<_> =
        names.iter().zip(files).map(|(name, file)| format!("{name}={}", file.display())).collect();
    settings.extend((server.flavor == Flavor::Postgres).then(|| "ssl=on".into()));
    server.restart(&settings.iter().map(String::as_str).collect::<Vec<_>>());
}

fn each_mode_verifies_what_it_promises(flavor: Flavor) {
    // MySQL makes itself a certificate, but offers none if it may use no version of TLS.
    let mut server =
        Server::start(flavor, if flavor == Flavor::MySql { &["tls-version="] } else { &[] });
    let (folder, mirror, sync) = (server.folder().to_owned(), Mirror::of(&server), table("t"));
    server.connect().run("CREATE TABLE t (id INT PRIMARY KEY)");
    mirror.with("ssl-mode", "required").refuses(&sync, &["ssl-mode"]);
    mirror.run(&sync);

    ["ca", "other_ca", "server", "client"].into_iter().for_each(|name| issue(&folder, name));
    if flavor == Flavor::MySql {
        server.restart(&["tls-version=TLSv1.2,TLSv1.3"]);
    }
    demand_certificates(&mut server);
    let file = |name: &str| folder.join(name).display().to_string();
    mirror.with("ssl-mode", "disabled").refuses(&sync, &["ssl-mode"]);
    let mirror = mirror.with("ssl-cert", &file("client.pem")).with("ssl-key", &file("client.key"));
    let verifying =
        |mode, authority| mirror.with("ssl-mode", mode).with("ssl-ca", &file(authority));
    verifying("verify-ca", "other_ca.pem").refuses(&sync, &["certificate"]);
    verifying("verify-identity", "ca.pem").refuses(&sync, &["not valid for name"]);
    verifying("verify-ca", "missing.pem").refuses(&sync, &["ssl-ca", "missing.pem"]);
    let accepted = [
        mirror.with("ssl-mode", "preferred"),
        mirror.with("ssl-mode", "required"),
        verifying("verify-ca", "ca.pem"),
        verifying("verify-identity", "ca.pem").with("hostname", "localhost"),
    ];
    for (id, mirror) in accepted.iter().enumerate() {
        server.connect().run(&format!("INSERT INTO t VALUES ({id})"));
        mirror.run(&sync);
    }
    assert_eq!(mirror.rows("SELECT count(*) FROM t"), ["4"]);
}
