//! Credentials for S3 from a profile or an assumed role, which AWS's own library finds.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::sts::AssumeRoleProvider;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use datafusion::common::{Result, exec_datafusion_err};
use itertools::Itertools;
use object_store::CredentialProvider;
use object_store::aws::{AwsCredential, AwsCredentialProvider};
use tokio::sync::{Mutex, OnceCell};

use super::credentials::no_credentials;
use super::http::endpoint;
use super::s3::region;
use super::spelling::{
    S3_REGION, S3_ROLE, S3_ROLE_ENDPOINT, S3_ROLE_EXTERNAL_ID, S3_ROLE_REGION, S3_ROLE_SESSION,
};
use crate::catalog::CatalogOptions;

const RENEWAL_MARGIN: Duration = Duration::from_mins(5);

struct Identity {
    keys: Option<AwsCredential>,
    profile: Option<String>,
    role: Option<AssumedRole>,
    region: Region,
    source: OnceCell<SharedCredentialsProvider>,
    held: Mutex<Option<Credentials>>,
}

struct AssumedRole {
    arn: String,
    session: Option<String>,
    external_id: Option<String>,
    endpoint: Option<String>,
}

/// A role is assumed with the keys, or else with the profile, or else with the machine's identity.
pub fn provider(
    keys: Option<AwsCredential>,
    profile: Option<String>,
    options: &CatalogOptions,
) -> Result<AwsCredentialProvider> {
    let endpoint = endpoint(options, S3_ROLE_ENDPOINT)?.map(String::from);
    let [arn, session, external_id] =
        [S3_ROLE, S3_ROLE_SESSION, S3_ROLE_EXTERNAL_ID].map(|key| options.get(key).cloned());
    let role = arn.map(|arn| AssumedRole { arn, session, external_id, endpoint });
    let region =
        region(options, S3_ROLE_REGION)?.or(region(options, S3_REGION)?).unwrap_or("us-east-1");
    let region = Region::new(region.to_owned());
    Ok(Arc::new(Identity {
        keys,
        profile,
        role,
        region,
        source: OnceCell::new(),
        held: Mutex::default(),
    }))
}

impl Identity {
    async fn source(&self) -> SharedCredentialsProvider {
        let own = match (&self.keys, &self.profile) {
            (Some(keys), _) => SharedCredentialsProvider::new(Credentials::new(
                &keys.key_id,
                &keys.secret_key,
                keys.token.clone(),
                None,
                "options",
            )),
            (_, Some(name)) => {
                let config = aws_config::provider_config::ProviderConfig::default()
                    .with_region(Some(self.region.clone()));
                SharedCredentialsProvider::new(
                    ProfileFileCredentialsProvider::builder()
                        .configure(&config)
                        .profile_name(name)
                        .build(),
                )
            }
            _ => SharedCredentialsProvider::new(
                DefaultCredentialsChain::builder().region(self.region.clone()).build().await,
            ),
        };
        let Some(role) = &self.role else { return own };
        let mut config = aws_config::defaults(BehaviorVersion::latest())
            .region(self.region.clone())
            .credentials_provider(own);
        if let Some(url) = &role.endpoint {
            config = config.endpoint_url(url.trim_end_matches('/'));
        }
        let mut assumed = AssumeRoleProvider::builder(&role.arn).configure(&config.load().await);
        assumed = assumed.session_name(role.session.as_deref().unwrap_or(env!("CARGO_PKG_NAME")));
        if let Some(id) = &role.external_id {
            assumed = assumed.external_id(id);
        }
        SharedCredentialsProvider::new(assumed.build().await)
    }

    async fn current(&self) -> Result<Credentials> {
        let mut held = self.held.lock().await;
        let is_fresh = |keys: &&Credentials| {
            keys.expiry().is_none_or(|end| end > SystemTime::now() + RENEWAL_MARGIN)
        };
        if let Some(keys) = held.as_ref().filter(is_fresh) {
            return Ok(keys.clone());
        }
        let source = self.source.get_or_init(|| Box::pin(self.source())).await;
        let keys = source.provide_credentials().await.map_err(|error| {
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| {
                (*error).source()
            });
            let whose = if self.role.is_some() { "role" } else { "profile" };
            // The parser of profiles quotes the line that it cannot read, which may hold a secret.
            let causes = causes
                .map(|cause| cause.to_string().lines().next().unwrap_or_default().to_owned())
                .join(": ");
            exec_datafusion_err!("cannot get the credentials of the AWS {whose}: {causes}")
        })?;
        Ok(held.insert(keys).clone())
    }
}

#[async_trait]
impl CredentialProvider for Identity {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let keys = self.current().await.map_err(no_credentials)?;
        Ok(Arc::new(AwsCredential {
            key_id: keys.access_key_id().to_owned(),
            secret_key: keys.secret_access_key().to_owned(),
            token: keys.session_token().map(str::to_owned),
        }))
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").field("profile", &self.profile).finish_non_exhaustive()
    }
}
