//! Azure, against Microsoft's emulator.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use object_store::ClientOptions;
use object_store::azure::{AzureAccessKey, AzureAuthorizer, AzureCredential};
use object_store::client::{HttpConnector, HttpRequest, HttpRequestBody, ReqwestConnector};
use tempfile::TempDir;

use super::{catalog, live_a_life, session};
use crate::loopback::{Listener, Reply};
use crate::support::RUNTIME;

const KEY: &str = "cGFzcy13MHJk";
const WAREHOUSE: &str = "abfs://lake@team.dfs.core.windows.net/warehouse";

struct Azurite {
    server: Child,
    url: String,
    _folder: TempDir,
}

impl Azurite {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let server = Command::new(std::env::var_os("AZURITE").unwrap_or("azurite-blob".into()))
            .args(["--blobHost", "127.0.0.1", "--blobPort", "0", "--inMemoryPersistence"])
            .args(["--disableTelemetry", "--silent"])
            .current_dir(folder.path())
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap_or_default())
            .env("AZURITE_ACCOUNTS", format!("team:{KEY}"))
            .stdout(Stdio::piped())
            .spawn()
            .expect("needs `azurite-blob` on PATH, or its path in AZURITE");
        let mut azurite = Self { server, url: String::new(), _folder: folder };
        let mut lines =
            BufReader::new(azurite.server.stdout.as_mut().unwrap()).lines().map_while(Result::ok);
        let url = lines.find_map(|line| Some(line.split_once("listens on ")?.1.to_owned()));
        azurite.url = url.expect("Azurite has exited");
        azurite.create_container();
        azurite
    }

    fn create_container(&self) {
        let mut request = HttpRequest::new(HttpRequestBody::empty());
        *request.method_mut() = reqwest::Method::PUT;
        *request.uri_mut() = format!("{}/team/lake?restype=container", self.url).parse().unwrap();
        let key = AzureCredential::AccessKey(AzureAccessKey::try_new(KEY).unwrap());
        AzureAuthorizer::new(&key, "team").authorize(&mut request);
        let client =
            ReqwestConnector::default().connect(&ClientOptions::new().with_allow_http(true));
        assert_eq!(RUNTIME.block_on(client.unwrap().execute(request)).unwrap().status(), 201);
    }

    fn catalog(&self, key: &str) -> String {
        let key = format!("'fs.azure.account.key.team.blob.core.windows.net' = '{key}'");
        catalog(WAREHOUSE, &format!("'fs.azure.abfs.endpoint' = '{}', {key}", self.url))
    }
}

impl Drop for Azurite {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

#[test]
#[ignore = "needs Azurite: run scripts/test"]
fn a_warehouse_works_under_its_key_and_under_no_other() {
    let azurite = Azurite::start();
    live_a_life(&azurite.catalog(KEY));
    let error = session(&azurite.catalog("d3Iwbmcta2V5")).error("SHOW TABLES");
    assert!(error.contains("403") && !error.contains("d3Iwbmcta2V5"), "{error}");
}

#[test]
fn a_shared_access_signature_is_sent_whole_and_not_shown() {
    let store = Listener::start(|request| {
        let is_whole = request.query["sig"] == "s3cret+/=" && request.path == "/team/lake";
        Some(Reply::new(
            403,
            format!("<Error><Code>{is_whole}</Code><Detail>s3cret</Detail></Error>"),
        ))
    });
    let options = format!(
        "'fs.azure.abfs.endpoint' = 'http://127.0.0.1:{}', 'fs.azure.sas.fixed.token' = '?sv=1&sig=s3cret%2B%2F%3D'",
        store.port
    );
    let error = session(&catalog(WAREHOUSE, &options)).error("SHOW TABLES");
    assert!(error.contains("true") && !error.contains("s3cret"), "{error}");
}
