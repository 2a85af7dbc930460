//! `/metrics` in Prometheus's text format, and `/health`, for the syncs of one session.

use std::fmt::Write;
use std::net::SocketAddr;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use datafusion::common::{Result, exec_datafusion_err};
use tokio::net::TcpListener;

use crate::session::PaimonSession;
use crate::sync::status::{Board, Observation, now_millis};

const STATES: [&str; 5] = ["copying", "current", "behind", "repairing", "stopped"];

/// A metric's name after `paimon_sync_`, its type, its help, and its value for a target.
type Metric = (&'static str, &'static str, &'static str, fn(&Observation) -> f64);

const OF_TARGETS: [Metric; 5] = [
    (
        "lag_seconds",
        "gauge",
        "How long ago the source last held nothing that the target lacks.",
        |it| it.lag_millis as f64 / 1000.0,
    ),
    ("rows_total", "counter", "Rows copied, inserted, updated or deleted, and committed.", |it| {
        it.target.changes as f64
    }),
    ("commits_total", "counter", "Snapshots that the sync has committed.", |it| {
        it.target.commits as f64
    }),
    ("repairs_total", "counter", "Times that the table was read again and repaired.", |it| {
        it.target.repairs as f64
    }),
    ("errors_total", "counter", "Errors of the table, its source or its store.", |it| {
        it.target.errors as f64
    }),
];

/// Serves the health and metrics of a session's running syncs over HTTP, to anyone who can reach
/// it.
#[derive(Debug)]
pub struct MetricsServer {
    listener: TcpListener,
    address: SocketAddr,
}

impl MetricsServer {
    /// Takes the address. With the port 0, the system picks one.
    pub async fn bind(address: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind(address).await;
        let listener = listener
            .map_err(|error| exec_datafusion_err!("cannot listen on {address}: {error}"))?;
        Ok(Self { address: listener.local_addr()?, listener })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until the future is dropped.
    pub async fn serve(self, session: PaimonSession) -> Result<()> {
        let text = async |State(board): State<Board>| {
            ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], metrics(&board))
        };
        let routes = Router::new()
            .route("/metrics", get(text))
            .route("/health", get(async |State(board): State<Board>| health(&board)))
            .with_state(session.engine.board.clone());
        Ok(axum::serve(self.listener, routes).await?)
    }
}

/// The targets of all running syncs, each with the name of its catalog.
fn targets(board: &Board) -> Vec<(String, Observation)> {
    let syncs = board.running().into_iter();
    let of_sync = syncs.map(|(catalog, status)| (catalog, status.observe(now_millis())));
    of_sync
        .flat_map(|(catalog, all)| all.into_iter().map(move |(_, it)| (catalog.clone(), it)))
        .collect()
}

/// Names the stopped targets, but not why they stopped. A reason may quote a row, so only
/// `sys.syncs` shows it, behind a password.
fn health(board: &Board) -> (StatusCode, String) {
    let stopped = targets(board).into_iter().filter(|(_, it)| it.target.state == "stopped");
    match stopped.map(|(_, it)| format!("{} is stopped\n", it.name)).collect::<String>() {
        none if none.is_empty() => (StatusCode::OK, "ok\n".to_owned()),
        stopped => (StatusCode::SERVICE_UNAVAILABLE, stopped),
    }
}

fn metrics(board: &Board) -> String {
    let (targets, mut text) = (targets(board), String::new());
    let mut family = |name: &str, kind: &str, help: &str, samples: Vec<(String, f64)>| {
        _ = writeln!(text, "# HELP paimon_sync_{name} {help}\n# TYPE paimon_sync_{name} {kind}");
        for (labels, value) in samples {
            _ = writeln!(text, "paimon_sync_{name}{{{labels}}} {value}");
        }
    };
    let labels = |(catalog, it): &(String, Observation)| {
        format!("catalog={},target={}", quoted(catalog), quoted(&it.name))
    };
    for (name, kind, help, value) in OF_TARGETS {
        family(name, kind, help, targets.iter().map(|it| (labels(it), value(&it.1))).collect());
    }
    let states = itertools::iproduct!(&targets, STATES).map(|(it, state)| {
        (format!("{},state=\"{state}\"", labels(it)), f64::from(it.1.target.state == state))
    });
    family("state", "gauge", "1 for the state that the target is in.", states.collect());
    let retained = board.running().into_iter().filter_map(|(catalog, status)| {
        let [catalog, database, source] =
            [&catalog, &status.database, &status.source].map(|it| quoted(it));
        Some((
            format!("catalog={catalog},database={database},source={source}"),
            status.retained_log? as f64,
        ))
    });
    family(
        "retained_log_bytes",
        "gauge",
        "The log that the source keeps for this sync.",
        retained.collect(),
    );
    text
}

fn quoted(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}
