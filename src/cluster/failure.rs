//! Carries an error's own words from an executor to the user.
//!
//! Ballista hands on only the `Debug` form of an error, nested in several others.

use datafusion::common::{DataFusionError, exec_datafusion_err};

use crate::table::storage::is_missing;

const MARK: &str = "message in hex: ";

const LOST_INPUT: &str = "cannot fetch a task's input from another executor";

/// Marks an error that a task met while it fetched the rows of an earlier stage.
pub fn of_input(error: DataFusionError) -> DataFusionError {
    error.context(LOST_INPUT)
}

/// Whether the cluster failed the job, and not its own plan or rows. Ballista recovers by itself
/// from only some of the ways in which an executor can be lost.
pub fn may_pass(description: &str) -> bool {
    unmarked(description).is_none_or(|message| message.starts_with(LOST_INPUT))
}

/// The cause stays in the error, since Ballista retries by its kind.
pub fn marked(error: DataFusionError) -> DataFusionError {
    let mut message = error.strip_backtrace();
    if is_missing(&error) {
        message.push_str(" (on an executor, which must see the same files under the same paths)");
    }
    log::warn!("a task failed: {message}");
    error.context(format!("{MARK}{}", hex::encode(message)))
}

/// The error that one machine would have given, if the job failed on one of ours.
pub fn of_job(description: &str) -> DataFusionError {
    let Some(message) = unmarked(description) else {
        return exec_datafusion_err!("the job failed on the cluster: {description}");
    };
    let kinds: [fn(String) -> DataFusionError; 4] = [
        DataFusionError::Execution,
        DataFusionError::Plan,
        DataFusionError::NotImplemented,
        DataFusionError::ResourcesExhausted,
    ];
    let of_kind = |kind: fn(String) -> DataFusionError| {
        Some(kind(message.strip_prefix(&kind(String::new()).to_string())?.to_owned()))
    };
    kinds.into_iter().find_map(of_kind).unwrap_or(DataFusionError::Execution(message))
}

fn unmarked(description: &str) -> Option<String> {
    let digits = description.split_once(MARK)?.1.split(|c: char| !c.is_ascii_hexdigit()).next()?;
    String::from_utf8(hex::decode(digits).ok()?).ok()
}
