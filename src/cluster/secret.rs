//! The secret that a cluster's processes share, and the check of it on every request.
//!
//! Ballista makes its own calls, and lets us change only their endpoint. The one header that an
//! endpoint sets is `User-Agent`, so a digest of the secret travels there.

use std::fmt;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::USER_AGENT;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use ballista_core::extension::BallistaConfigGrpcEndpoint;
use datafusion::common::{Result, plan_err};
use datafusion::prelude::SessionContext;
use sha2::{Digest, Sha256};
use tonic::transport::{Endpoint, Error};

use super::address::with_deadlines;

pub const VARIABLE: &str = "PAIMON_CLUSTER_SECRET";

#[derive(Clone)]
pub struct ClusterSecret {
    token: Arc<str>,
}

impl ClusterSecret {
    pub fn new(text: &str) -> Result<Self> {
        if text.is_empty() {
            return plan_err!(
                "a cluster needs a secret: set {VARIABLE} to the same long, random text \
                 for its scheduler, its executors and its sessions"
            );
        }
        let digest = Sha256::new().chain_update(VARIABLE).chain_update(text).finalize();
        Ok(Self { token: hex::encode(digest).into() })
    }

    pub fn from_environment() -> Result<Self> {
        Self::new(&std::env::var(VARIABLE).unwrap_or_default())
    }

    /// The one that was set for this session, or else the environment's.
    pub fn of(context: &SessionContext) -> Result<Self> {
        let own = context.state_ref().read().config().get_extension::<Self>();
        own.map_or_else(Self::from_environment, |secret| Ok(Self::clone(&secret)))
    }

    pub fn set_for(self, context: &SessionContext) {
        context.state_ref().write().config_mut().set_extension(Arc::new(self));
    }

    pub fn user_agent(&self) -> &str {
        &self.token
    }

    /// The endpoint of another process of the cluster.
    pub fn sign(&self, endpoint: Endpoint) -> Result<Endpoint, Error> {
        with_deadlines(endpoint).user_agent(self.user_agent())
    }

    pub fn signer(&self) -> Arc<BallistaConfigGrpcEndpoint> {
        let secret = self.clone();
        Arc::new(BallistaConfigGrpcEndpoint::new(Arc::new(move |it| Ok(secret.sign(it)?))))
    }

    /// Refuses the requests for these routes that lack the secret, before reading their body.
    pub fn guard(&self, routes: Router) -> Router {
        routes.route_layer(from_fn_with_state(self.clone(), admit))
    }
}

async fn admit(State(secret): State<ClusterSecret>, request: Request, next: Next) -> Response {
    let agent = request.headers().get(USER_AGENT).map_or(&[][..], |agent| agent.as_bytes());
    // tonic adds its own name after a space.
    let shown = agent.split(|&byte| byte == b' ').next().unwrap_or_default();
    // The time that it takes to compare digests says nothing of the token.
    match Sha256::digest(shown) == Sha256::digest(secret.token.as_bytes()) {
        true => next.run(request).await,
        false => StatusCode::UNAUTHORIZED.into_response(),
    }
}

impl fmt::Debug for ClusterSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}
