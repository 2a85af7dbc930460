//! A REST catalog service on loopback. It shares no code with the client, and follows Java's
//! service: it writes schemas and snapshots as files, and drops the fields that Java does not know.

mod alter;
mod catalog;
mod history;

use std::collections::VecDeque;
use std::sync::Arc;

use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::loopback::{Listener, Reply, Request, decoded};
use catalog::Catalog;
pub use history::Tags;

pub const TOKEN: &str = "rest-t0ken";
pub const WAREHOUSE: &str = "lake";
const PREFIX: &str = "tenant one";

/// The status, the kind of thing that is missing or taken, and a message.
pub struct Refusal(u16, &'static str, String);
type Answer<T = Value> = Result<T, Refusal>;

pub enum Fault {
    /// Answers so, without carrying the request out.
    Refuse(u16),
    /// Carries it out, and then answers so.
    Belie(u16),
    Send(&'static str),
    LoseRequest,
    LoseReply,
    /// Hangs up, and carries it out only just before the next request of its kind.
    Delay,
}

struct Planned {
    /// A method, a space and the end of a path.
    request: &'static str,
    fault: Fault,
    meanwhile: Option<Box<dyn FnOnce() + Send>>,
}

pub struct State {
    pub catalog: Catalog,
    pub token: &'static str,
    /// What `/v1/config` gives as defaults.
    pub defaults: Value,
    pub requests: Vec<Request>,
    faults: VecDeque<Planned>,
    delayed: Option<Request>,
}

pub struct Server {
    pub port: u16,
    pub folder: TempDir,
    state: Arc<Mutex<State>>,
    _listener: Listener,
}

impl Server {
    /// Its tables are in a temporary folder.
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let files = Arc::new(LocalFileSystem::new_with_prefix(folder.path()).unwrap());
        Self::with(Catalog::new(files, format!("file:{}", folder.path().display())), folder)
    }

    /// Its tables are in `files`, which clients find at `url`.
    pub fn over(files: Arc<dyn ObjectStore>, url: &str) -> Self {
        Self::with(Catalog::new(files, url.to_owned()), tempfile::tempdir().unwrap())
    }

    fn with(catalog: Catalog, folder: TempDir) -> Self {
        let (defaults, requests, faults) = (json!({}), Vec::new(), VecDeque::new());
        let state = State { catalog, token: TOKEN, defaults, requests, faults, delayed: None };
        let state = Arc::new(Mutex::new(state));
        let shared = Arc::clone(&state);
        let listener = Listener::start(move |request| handle(&shared, request));
        Self { port: listener.port, folder, state, _listener: listener }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Faults strike once each, in the order in which they were planned.
    pub fn fail(&self, request: &'static str, fault: Fault) {
        self.state().faults.push_back(Planned { request, fault, meanwhile: None });
    }

    /// `meanwhile` runs before the client learns of the fault.
    pub fn fail_and(
        &self,
        request: &'static str,
        fault: Fault,
        meanwhile: impl FnOnce() + Send + 'static,
    ) {
        self.state().faults.push_back(Planned {
            request,
            fault,
            meanwhile: Some(Box::new(meanwhile)),
        });
    }

    /// Forgets the faults that have not struck, and counts them.
    pub fn heal(&self) -> usize {
        std::mem::take(&mut self.state().faults).len()
    }

    /// The bodies of the requests of a kind so far.
    pub fn received(&self, kind: &str) -> Vec<Value> {
        self.state().requests.iter().filter(|request| is_kind(request, kind)).map(body_of).collect()
    }
}

fn is_kind(request: &Request, kind: &str) -> bool {
    let (method, end) = kind.split_once(' ').unwrap();
    request.method == method && request.path.ends_with(end)
}

fn body_of(request: &Request) -> Value {
    serde_json::from_slice(&request.body).unwrap_or_default()
}

fn handle(shared: &Mutex<State>, request: Request) -> Option<Reply> {
    let mut state = shared.lock();
    state.requests.push(request.clone());
    if let Some(late) =
        state.delayed.take_if(|late| late.path == request.path && late.method == request.method)
    {
        let _ = state.answer(&late);
    }
    let Some(planned) = state.faults.pop_front_if(|next| is_kind(&request, next.request)) else {
        return Some(reply(state.answer(&request)));
    };
    match planned.fault {
        Fault::Belie(_) | Fault::LoseReply => drop(state.answer(&request)),
        Fault::Delay => state.delayed = Some(request),
        _ => {}
    }
    drop(state);
    planned.meanwhile.into_iter().for_each(|work| work());
    match planned.fault {
        Fault::Refuse(status) | Fault::Belie(status) => {
            Some(reply(Err(Refusal(status, "", "a planned fault".to_owned()))))
        }
        Fault::Send(body) => Some(Reply::new(200, body)),
        _ => None,
    }
}

fn reply(answer: Answer) -> Reply {
    let reply = match answer {
        Ok(Value::Null) => Reply::new(200, ""),
        Ok(body) => Reply::new(200, body.to_string()),
        Err(Refusal(code, kind, message)) => {
            let kind = Some(kind).filter(|kind| !kind.is_empty());
            let body = json!({"code": code, "resourceType": kind, "resourceName": null, "message": message});
            Reply::new(code, body.to_string())
        }
    };
    reply.with("Content-Type", "application/json")
}

impl State {
    fn answer(&mut self, request: &Request) -> Answer {
        let given = request.header("authorization");
        // The test of DLF has pypaimon check its signatures.
        let is_signed = given.starts_with("DLF4-") || given.starts_with("acs ");
        if !is_signed && given != format!("Bearer {}", self.token) {
            return Err(Refusal(401, "", format!("{given} is not valid")));
        }
        let segments: Vec<_> =
            request.path.split('/').map(|it| decoded(&it.replace('+', " "))).collect();
        match segments.iter().map(String::as_str).collect::<Vec<_>>()[1..] {
            ["v1", "config"] => match request.query.get("warehouse").map(String::as_str) {
                Some(WAREHOUSE) => {
                    Ok(json!({"defaults": self.defaults, "overrides": {"prefix": PREFIX}}))
                }
                other => Err(Refusal(404, "", format!("there is no warehouse {other:?}"))),
            },
            ["v1", PREFIX, ref path @ ..] => self.catalog.answer(request, path, &body_of(request)),
            _ => Err(unknown_url()),
        }
    }
}

fn unknown_url() -> Refusal {
    Refusal(404, "", String::new())
}

fn missing(kind: &'static str, name: &str) -> Refusal {
    Refusal(404, kind, format!("{kind} {name} does not exist"))
}

fn taken(kind: &'static str, name: &str) -> Refusal {
    Refusal(409, kind, format!("{kind} {name} already exists"))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Two names a page, so that a client has to turn pages.
fn page(request: &Request, member: &str, mut names: Vec<String>) -> Answer {
    names.sort();
    names.retain(|name| Some(name) > request.query.get("pageToken"));
    let next = names.get(2).map(|_| names[1].clone());
    names.truncate(2);
    Ok(json!({member: names, "nextPageToken": next}))
}
