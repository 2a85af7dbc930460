use datafusion_paimon::{PaimonSession, slt};
use sqllogictest::{Runner, TestError};

async fn check(session: &PaimonSession, records: &str) -> Result<(), TestError> {
    let mut runner = Runner::new(|| std::future::ready(Ok(slt::Database::new(session.clone()))));
    runner.run_script_async(records).await
}
