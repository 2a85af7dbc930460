//! The one port of an executor that others reach. It asks for the cluster's secret.
//!
//! Rows are served from here. Ballista's own server for tasks cannot be given a check, so it
//! listens on loopback, and calls to it are passed on. Since other users of the machine could
//! reach it there, an executor runs only the jobs that came through the gate.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_flight::flight_service_server::FlightServiceServer;
use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::post;
use ballista_core::serde::protobuf::LaunchMultiTaskParams;
use ballista_executor::flight_service::BallistaFlightService;
use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use tonic::client::GrpcService;
use tonic::transport::Channel;

use super::MAX_MESSAGE_BYTES;
use super::secret::ClusterSecret;

/// A gRPC message follows a flag for compression and its length.
const FRAME_BYTES: usize = 5;
/// A task starts as soon as it arrives, since the scheduler sends only those that have a core.
const ADMISSION: Duration = Duration::from_secs(600);

/// The jobs of which tasks have lately come through the gate.
#[derive(Clone, Default)]
pub struct AdmittedJobs(Arc<Mutex<HashMap<String, Instant>>>);

impl AdmittedJobs {
    pub fn contains(&self, job: &str) -> bool {
        self.0.lock().contains_key(job)
    }

    fn add(&self, launch: LaunchMultiTaskParams) {
        let mut jobs = self.0.lock();
        jobs.retain(|_, since| since.elapsed() < ADMISSION);
        jobs.extend(launch.multi_tasks.into_iter().map(|tasks| (tasks.job_id, Instant::now())));
    }
}

/// `folder` holds the shuffled rows, and `tasks` leads to Ballista's server.
pub fn routes(
    secret: &ClusterSecret,
    folder: String,
    tasks: Channel,
    jobs: AdmittedJobs,
) -> Router {
    let rows = FlightServiceServer::new(BallistaFlightService::new(folder))
        .max_decoding_message_size(MAX_MESSAGE_BYTES)
        .max_encoding_message_size(MAX_MESSAGE_BYTES);
    let routes = Router::new()
        .route_service("/arrow.flight.protocol.FlightService/{*call}", rows)
        .route("/ballista.protobuf.ExecutorGrpc/{*call}", post(pass_on))
        .with_state((tasks, jobs));
    secret.guard(routes)
}

async fn pass_on(
    State((mut tasks, jobs)): State<(Channel, AdmittedJobs)>,
    request: Request,
) -> Result<Response, StatusCode> {
    let (head, body) = request.into_parts();
    let body = whole(body).await?;
    if head.uri.path().ends_with("/LaunchMultiTask") {
        jobs.add(decode(&body)?);
    }
    let request = Request::from_parts(head, tonic::body::Body::new(Body::from(body)));
    let reply = async {
        poll_fn(|context| tasks.poll_ready(context)).await?;
        tasks.call(request).await
    };
    Ok(reply.await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?.map(Body::new))
}

pub async fn whole(body: Body) -> Result<Bytes, StatusCode> {
    to_bytes(body, FRAME_BYTES + MAX_MESSAGE_BYTES).await.map_err(|_| StatusCode::BAD_REQUEST)
}

pub fn decode<M: Message + Default>(body: &Bytes) -> Result<M, StatusCode> {
    let message = body.get(FRAME_BYTES..).and_then(|message| M::decode(message).ok());
    message.ok_or(StatusCode::BAD_REQUEST)
}

pub fn encode(message: &impl Message) -> Body {
    let length = (message.encoded_len() as u32).to_be_bytes();
    Body::from([&[0][..], &length, &message.encode_to_vec()].concat())
}
