//! The files of one branch of a table: schemas, snapshots and tags.

use std::sync::Arc;

use futures::TryStreamExt;
use itertools::Itertools;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use serde_json::{Value, json};

use super::{Answer, Refusal, missing, page, taken, text, unknown_url};
use crate::loopback::Request;
use crate::support::RUNTIME;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tags {
    InFiles,
    /// Where no client looks for them.
    Private,
    /// As in an older service.
    Unknown,
}

#[derive(Clone)]
pub struct Folder {
    files: Arc<dyn ObjectStore>,
    table: String,
    root: String,
    tags: Tags,
}

impl Folder {
    pub fn new(files: Arc<dyn ObjectStore>, table: &str, tags: Tags) -> Self {
        Self { files, table: table.to_owned(), root: table.to_owned(), tags }
    }

    pub fn branch(&self, name: &str) -> Self {
        let below = if name == "main" { String::new() } else { format!("/branch/branch-{name}") };
        Self { root: format!("{}{below}", self.table), ..self.clone() }
    }

    pub fn answer(&self, request: &Request, path: &[&str], body: &Value) -> Answer {
        match (request.method.as_str(), path) {
            ("GET", ["snapshot"]) => {
                let latest =
                    self.latest("snapshot").ok_or_else(|| missing("SNAPSHOT", "latest"))?;
                Ok(json!({"snapshot": {
                    "snapshot": latest, "recordCount": latest["totalRecordCount"],
                    "fileSizeInBytes": 0, "fileCount": 0, "lastFileCreationTime": latest["timeMillis"],
                }}))
            }
            ("POST", ["rollback"]) => self.rollback(body),
            (_, ["tags", ..]) if self.tags == Tags::Unknown => Err(unknown_url()),
            ("GET", ["tags"]) => page(request, "tags", self.names("tag")),
            ("POST", ["tags"]) => self.create_tag(body),
            ("GET", ["tags", name]) => {
                Ok(json!({"tagName": name, "snapshot": self.need("TAG", name)?}))
            }
            ("DELETE", ["tags", name]) => {
                self.need("TAG", name).and_then(|_| self.delete("tag", name))
            }
            ("GET", ["branches"]) => Ok(json!({"branches": self.branches()})),
            ("POST", ["branches"]) => {
                self.create_branch(text(&body["branch"]), body["fromTag"].as_str())
            }
            ("DELETE", ["branches", name]) => self.existing_branch(name)?.remove(),
            ("POST", ["branches", name, "forward"]) => self.forward(&self.existing_branch(name)?),
            _ => Err(unknown_url()),
        }
    }

    pub fn commit(&self, base_uuid: &Value, snapshot: &Value) -> Answer {
        let latest = self.latest("snapshot").unwrap_or_default();
        let follows = latest["uuid"] == *base_uuid && snapshot["id"] == id_of(&latest) + 1;
        if follows {
            self.add("snapshot", snapshot)?;
        }
        Ok(json!({"success": follows}))
    }

    fn rollback(&self, body: &Value) -> Answer {
        let (instant, from) = (&body["instant"], &body["fromSnapshot"]);
        let target = match text(&instant["type"]) {
            "tag" => self.need("TAG", text(&instant["tagName"]))?,
            _ => self.need("SNAPSHOT", &instant["snapshotId"].to_string())?,
        };
        if !from.is_null() && *from != self.latest("snapshot").unwrap_or_default()["id"] {
            return Err(Refusal(500, "", format!("the latest snapshot is not {from}")));
        }
        self.delete_from("snapshot", id_of(&target) + 1)?;
        self.delete_from("tag", id_of(&target) + 1)?;
        self.add("snapshot", &target)
    }

    fn create_tag(&self, body: &Value) -> Answer {
        let name = text(&body["tagName"]);
        if self.read("tag", name).is_some() {
            return Err(taken("TAG", name));
        }
        let mut tag = match &body["snapshotId"] {
            Value::Null => self.latest("snapshot").ok_or_else(|| missing("SNAPSHOT", "latest"))?,
            id => self.need("SNAPSHOT", &id.to_string())?,
        };
        if let Some(millis) = text(&body["timeRetained"]).strip_suffix(" ms") {
            let now = chrono::Local::now().format("%Y %m %d %H %M %S %f").to_string();
            tag["tagCreateTime"] =
                now.split(' ').map(|part| part.parse::<u32>().unwrap()).collect();
            tag["tagTimeRetained"] = json!(millis.parse::<f64>().unwrap() / 1000.0);
        }
        self.write("tag", name, &tag)
    }

    fn branches(&self) -> Vec<String> {
        let files = self.list(&format!("{}/branch", self.table));
        let name =
            |file: &Path| Some(file.parts().nth(2)?.as_ref().strip_prefix("branch-")?.to_owned());
        files.iter().filter_map(name).unique().collect()
    }

    fn existing_branch(&self, name: &str) -> Answer<Self> {
        let exists = self.branches().iter().any(|branch| branch == name);
        exists.then(|| self.branch(name)).ok_or_else(|| missing("BRANCH", name))
    }

    fn create_branch(&self, name: &str, tag: Option<&str>) -> Answer {
        if self.existing_branch(name).is_ok() {
            return Err(taken("BRANCH", name));
        }
        let (branch, mut last_schema) = (self.branch(name), i64::MAX);
        if let Some(name) = tag {
            let tag = self.need("TAG", name)?;
            last_schema = tag["schemaId"].as_i64().unwrap();
            branch.write("tag", name, &tag)?;
            branch.add("snapshot", &tag)?;
        }
        self.copy("schema", &branch)?;
        branch.delete_from("schema", last_schema.saturating_add(1))
    }

    fn forward(&self, branch: &Self) -> Answer {
        let first =
            branch.need("SNAPSHOT", &branch.ids("snapshot").min().unwrap_or(0).to_string())?;
        self.delete_from("snapshot", id_of(&first))?;
        self.delete_from("tag", id_of(&first))?;
        self.delete_from("schema", first["schemaId"].as_i64().unwrap())?;
        for kind in ["schema", "snapshot", "tag"] {
            branch.copy(kind, self)?;
        }
        self.add("snapshot", &self.latest("snapshot").unwrap())
    }

    pub fn latest(&self, kind: &str) -> Option<Value> {
        self.read(kind, &self.ids(kind).max()?.to_string())
    }

    /// Makes it the latest schema or snapshot.
    pub fn add(&self, kind: &str, json: &Value) -> Answer {
        self.write(kind, &json["id"].to_string(), json)?;
        if kind == "snapshot" {
            self.put(Path::parse(format!("{}/snapshot/LATEST", self.root)).unwrap(), &json["id"]);
        }
        Ok(Value::Null)
    }

    pub fn remove(&self) -> Answer {
        self.list(&self.root)
            .iter()
            .for_each(|file| RUNTIME.block_on(self.files.delete(file)).unwrap());
        Ok(Value::Null)
    }

    fn copy(&self, kind: &str, to: &Self) -> Answer {
        let files =
            self.names(kind).into_iter().filter_map(|name| Some((self.read(kind, &name)?, name)));
        files
            .collect_vec()
            .iter()
            .try_fold(Value::Null, |_, (json, name)| to.write(kind, name, json))
    }

    fn delete_from(&self, kind: &str, first_id: i64) -> Answer {
        let is_late =
            |name: &&String| self.read(kind, name).is_some_and(|json| id_of(&json) >= first_id);
        self.names(kind)
            .iter()
            .filter(is_late)
            .try_fold(Value::Null, |_, name| self.delete(kind, name))
    }

    fn need(&self, kind: &'static str, name: &str) -> Answer {
        self.read(&kind.to_lowercase(), name).ok_or_else(|| missing(kind, name))
    }

    fn ids(&self, kind: &str) -> impl Iterator<Item = i64> {
        self.names(kind).into_iter().map(|name| name.parse().unwrap())
    }

    fn names(&self, kind: &str) -> Vec<String> {
        let (files, prefix) = (self.list(&self.folder_of(kind)), format!("{kind}-"));
        files
            .iter()
            .filter_map(|file| Some(file.filename()?.strip_prefix(&prefix)?.to_owned()))
            .collect()
    }

    fn folder_of(&self, kind: &str) -> String {
        let is_private = kind == "tag" && self.tags == Tags::Private;
        format!("{}/{}", self.root, if is_private { "private" } else { kind })
    }

    fn path(&self, kind: &str, name: &str) -> Path {
        Path::parse(format!("{}/{kind}-{name}", self.folder_of(kind))).unwrap()
    }

    fn list(&self, folder: &str) -> Vec<Path> {
        let files = self.files.list(Some(&Path::parse(folder).unwrap()));
        RUNTIME.block_on(files.map_ok(|file| file.location).try_collect()).unwrap()
    }

    fn read(&self, kind: &str, name: &str) -> Option<Value> {
        let bytes =
            RUNTIME.block_on(async { self.files.get(&self.path(kind, name)).await?.bytes().await });
        bytes.ok().map(|bytes| serde_json::from_slice(&bytes).unwrap())
    }

    fn write(&self, kind: &str, name: &str, json: &Value) -> Answer {
        self.put(self.path(kind, name), json);
        Ok(Value::Null)
    }

    fn put(&self, path: Path, json: &Value) {
        RUNTIME.block_on(self.files.put(&path, json.to_string().into())).unwrap();
    }

    fn delete(&self, kind: &str, name: &str) -> Answer {
        RUNTIME.block_on(self.files.delete(&self.path(kind, name))).unwrap();
        Ok(Value::Null)
    }
}

fn id_of(json: &Value) -> i64 {
    json["id"].as_i64().unwrap_or(0)
}
