//! The client, the commands that we send through it, and what its errors mean.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::{
    DataFusionError, Result, exec_datafusion_err, plan_datafusion_err, plan_err,
};
use futures::TryStreamExt;
use mongodb::Client;
use mongodb::bson::{Document, RawDocument, Timestamp, doc};
use mongodb::error::{Error, ErrorKind};
use mongodb::options::{ClientOptions, ConnectionString, ReadPreference};
use mongodb::raw_batch_cursor::{RawBatch, RawBatchCursor};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::fields::Fields;
use crate::source::endpoint::{RESET, tls_provider};
use crate::source::{Offset, Secret, SourceName, SourceOptions, TypeMapping, transient};

const SELECTION_TIMEOUT: Duration = Duration::from_secs(15);
const UNAUTHORIZED: i32 = 13;
pub const HISTORY_LOST: i32 = 286;
/// The error codes for a lost peer or cursor, an election, a shutdown, and a collection that was
/// dropped during a query.
#[rustfmt::skip]
const TRANSIENT_CODES: [i32; 19] =
    [6, 7, 43, 63, 89, 91, 133, 134, 136, 150, 175, 189, 237, 262, 9001, 10107, 11600, 11602, 13435];

pub struct MongoAddress {
    /// The connection string, whose options may hold secrets.
    uri: Secret,
    password: Option<Secret>,
}

impl MongoAddress {
    pub fn parse(options: &mut SourceOptions) -> Result<Self> {
        let hosts = options.require("hosts")?.replace(' ', "");
        if hosts.contains(['/', '@', '?']) {
            return plan_err!("'hosts' must be a list such as 'a:27017,b:27017', and not a URL");
        }
        let schemes = ["mongodb", "mongodb+srv"].map(|scheme| (scheme, scheme));
        let scheme = options.choose("scheme", &schemes)?.unwrap_or("mongodb");
        let settings = options.take("connection.options").unwrap_or_default();
        let (username, password) = (options.take("username"), options.password()?);
        if password.is_some() && username.is_none() {
            return plan_err!("a password needs a 'username'");
        }
        // The driver heeds `authSource` only in a URI that has a user.
        let user =
            username.map(|name| format!("{}@", utf8_percent_encode(&name, NON_ALPHANUMERIC)));
        let start = format!("{scheme}://{}{hosts}/", user.unwrap_or_default());
        ConnectionString::parse(&start)
            .map_err(|error| plan_datafusion_err!("'hosts' is not valid: {}", error.kind))?;
        // The driver's own message would show the value.
        let is_refused =
            |setting: &&str| ConnectionString::parse(format!("{start}?{setting}")).is_err();
        if is_refused(&settings.as_str()) {
            let name = settings.split('&').find(is_refused).and_then(|it| it.split_once('='));
            let name = name.map_or("an option", |(name, _)| name);
            return plan_err!(
                "'connection.options' has {name} with a value that is wrong, or that this build lacks: give the options of a MongoDB URI, as in 'tls=true&authSource=admin'"
            );
        }
        Ok(Self { uri: Secret::new(format!("{start}?{settings}")), password })
    }
}

/// A client, and what the log and the reads of one sync share.
#[derive(Clone)]
pub struct MongoLink {
    pub client: Client,
    /// The server's answer to `hello`.
    pub hello: Arc<Document>,
    /// What is known so far of each target's collections. The log and the reads share it.
    fields: Arc<Mutex<BTreeMap<String, Arc<Mutex<Fields>>>>>,
    /// Whether all collections go into one target. Otherwise only those of the same name share one.
    pub has_one_target: bool,
    keeps_whole: bool,
    /// `'type-mapping' = 'to-string'`.
    pub mapping: TypeMapping,
}

pub struct Collection {
    pub name: SourceName,
    /// `collection`, `view` or `timeseries`.
    pub kind: String,
    pub uuid: Option<String>,
    /// Whether `_id` has an index of its own, in the plain order of BSON.
    pub has_id_index: bool,
}

impl MongoLink {
    pub async fn connect(
        address: &MongoAddress,
        keeps_whole: bool,
        mapping: TypeMapping,
    ) -> Result<Self> {
        _ = tls_provider().install_default();
        let mut options = ClientOptions::parse(address.uri.expose()).await.map_err(failure)?;
        if let Some((credential, password)) =
            options.credential.as_mut().zip(address.password.as_ref())
        {
            credential.password = Some(password.expose().to_owned());
        }
        options.app_name.get_or_insert_with(|| env!("CARGO_PKG_NAME").to_owned());
        options.server_selection_timeout.get_or_insert(SELECTION_TIMEOUT);
        // A secondary's present may be long past, and a run would then end early.
        options.selection_criteria = Some(ReadPreference::Primary.into());
        let client = Client::with_options(options).map_err(failure)?;
        let hello =
            client.database("admin").run_command(doc! {"hello": 1}).await.map_err(failure)?;
        Ok(Self {
            client,
            hello: Arc::new(hello),
            fields: Arc::default(),
            has_one_target: false,
            keeps_whole,
            mapping,
        })
    }

    pub fn fields(&self, name: &SourceName) -> Arc<Mutex<Fields>> {
        let new = || Arc::new(Mutex::new(Fields::new(self.keeps_whole)));
        let target = if self.has_one_target { "" } else { &name.table };
        Arc::clone(self.fields.lock().entry(target.to_owned()).or_insert_with(new))
    }

    /// Whether the server is the router of a sharded cluster, in which ids are unique only within
    /// each shard.
    pub fn is_sharded(&self) -> bool {
        self.hello.get_str("msg").is_ok_and(|kind| kind == "isdbgrid")
    }

    /// The cluster time of the last write.
    pub async fn now(&self) -> Result<Offset> {
        if self.is_sharded() {
            // A router knows of writes through other routers only once it has heard from the
            // shards, and a listing asks them all.
            self.databases().await?;
        }
        let answer =
            self.client.database("admin").run_command(doc! {"ping": 1}).await.map_err(failure)?;
        answer.get_timestamp("operationTime").map(offset_of).map_err(damaged)
    }

    pub async fn databases(&self) -> Result<Vec<String>> {
        let mut names =
            self.client.list_database_names().authorized_databases(true).await.map_err(failure)?;
        names.retain(|name| !["admin", "config", "local"].contains(&name.as_str()));
        names.sort();
        Ok(names)
    }

    /// The collections of a database, or only the one `named`, without the server's internal ones.
    pub async fn collections(
        &self,
        database: &str,
        named: Option<&str>,
    ) -> Result<Vec<Collection>> {
        let filter = named.map(|name| doc! {"name": name}).unwrap_or_default();
        let handle = self.client.database(database);
        let cursor = handle.run_cursor_command(doc! {"listCollections": 1, "filter": filter});
        let listed: Vec<Document> =
            cursor.await.map_err(failure)?.try_collect().await.map_err(failure)?;
        let mut found = Vec::new();
        for entry in listed {
            let (name, index) =
                (entry.get_str("name").map_err(damaged)?, entry.get_document("idIndex"));
            let uuid = entry.get_document("info").ok().and_then(|info| info.get("uuid"));
            found.extend((!is_internal(name)).then(|| Collection {
                name: SourceName::new(database, name),
                kind: entry.get_str("type").unwrap_or("collection").to_owned(),
                uuid: match uuid {
                    Some(mongodb::bson::Bson::Binary(uuid)) => Some(hex::encode(&uuid.bytes)),
                    _ => None,
                },
                has_id_index: index.is_ok_and(|index| !index.contains_key("collation")),
            }));
        }
        found.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(found)
    }

    /// `query` has the members of a `find` command.
    pub async fn find(&self, name: &SourceName, query: Document) -> Result<RawBatchCursor, Error> {
        let mut command = doc! {"find": &name.table};
        command.extend(query);
        self.client.database(&name.database).run_cursor_command(command).batch().await
    }
}

pub fn is_internal(collection: &str) -> bool {
    let is_conversion = collection.starts_with("tmp")
        && [".convertToCapped.", ".renameCollection"].iter().any(|it| collection.contains(it));
    is_conversion
        || ["system.", "tmp.agg_out.", "enxcol_."].iter().any(|it| collection.starts_with(it))
}

pub fn documents_of(batch: &RawBatch) -> Result<Vec<&RawDocument>> {
    let values = batch.doc_slices().map_err(failure)?.into_iter();
    values
        .map(|value| value.map_err(damaged)?.as_document().ok_or_else(|| damaged("no document")))
        .collect()
}

pub fn repeated_id(collection: &SourceName) -> String {
    format!(
        "two shards have a document of {collection} with the same _id, which is the key: give one another"
    )
}

pub fn offset_of(time: Timestamp) -> Offset {
    Offset(time.time.into(), time.increment.into())
}

pub fn time_of(Offset(time, increment): Offset) -> Timestamp {
    Timestamp { time: time as u32, increment: increment as u32 }
}

pub fn code_of(error: &Error) -> Option<i32> {
    if let ErrorKind::Command(error) = &*error.kind { Some(error.code) } else { None }
}

pub fn damaged(cause: impl std::fmt::Display) -> DataFusionError {
    exec_datafusion_err!("MongoDB sent BSON that cannot be read: {cause}")
}

pub fn failure(error: Error) -> DataFusionError {
    match &*error.kind {
        ErrorKind::Command(refusal) if refusal.code == HISTORY_LOST => exec_datafusion_err!(
            "MongoDB's oplog no longer reaches back to where the sync stands: {RESET}"
        ),
        // The server's message ends with the whole command, which is cut off.
        ErrorKind::Command(refusal) if refusal.code == UNAUTHORIZED => exec_datafusion_err!(
            "MongoDB refuses: {}. Give a 'username' that has the role read on the database, or readAnyDatabase for a pattern of databases",
            refusal.message.split(" {").next().unwrap_or_default()
        ),
        ErrorKind::Command(refusal) => {
            let text = format!("MongoDB answers: {} ({})", refusal.message, refusal.code_name);
            match TRANSIENT_CODES.contains(&refusal.code)
                || error.contains_label("ResumableChangeStreamError")
            {
                true => transient(text),
                false => exec_datafusion_err!("{text}"),
            }
        }
        ErrorKind::Authentication { message, .. } => exec_datafusion_err!(
            "MongoDB refuses the login ({message}): check 'username', 'password', and authSource in 'connection.options'"
        ),
        kind @ (ErrorKind::Io(_)
        | ErrorKind::ConnectionPoolCleared { .. }
        | ErrorKind::ServerSelection { .. }
        | ErrorKind::DnsResolve { .. }) => transient(format!("cannot reach MongoDB: {kind}")),
        kind => exec_datafusion_err!("MongoDB: {kind}"),
    }
}
