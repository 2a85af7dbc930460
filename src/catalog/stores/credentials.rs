//! Credentials that change while a store is in use.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{DataFusionError, Result};
use object_store::CredentialProvider;

use crate::catalog::CatalogOptions;

/// Gives the options that hold the credentials of the moment.
pub type LentOptions = SharedCredentials<CatalogOptions>;
type SharedCredentials<C> = Arc<dyn CredentialProvider<Credential = C>>;

/// The credentials that `read` finds in what is lent.
pub fn lent_as<C: 'static>(
    lent: LentOptions,
    read: impl Fn(&CatalogOptions) -> Result<Option<C>> + Send + Sync + 'static,
) -> SharedCredentials<C> {
    Arc::new(LentCredentials { lent, read })
}

pub fn no_credentials(cause: DataFusionError) -> object_store::Error {
    object_store::Error::Generic { store: "credentials", source: cause.strip_backtrace().into() }
}

struct LentCredentials<F> {
    lent: LentOptions,
    read: F,
}

#[async_trait]
impl<C, F: Fn(&CatalogOptions) -> Result<Option<C>> + Send + Sync> CredentialProvider
    for LentCredentials<F>
{
    type Credential = C;

    async fn get_credential(&self) -> object_store::Result<Arc<C>> {
        let options = self.lent.get_credential().await?;
        let lacking = || {
            let reason = "the REST catalog vends no keys for this store: give your own, with 'data-token.enabled' = 'false'";
            DataFusionError::Execution(reason.to_owned())
        };
        (self.read)(&options)
            .and_then(|found| found.ok_or_else(lacking))
            .map(Arc::new)
            .map_err(no_credentials)
    }
}

impl<F> fmt::Debug for LentCredentials<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lent.fmt(f)
    }
}
