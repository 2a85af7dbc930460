//! DataFusion calls an argument of the wrong type an internal error, and asks for a bug report. It
//! does the same for a path that COPY cannot write, and drops the cause.

use datafusion::common::{DataFusionError, plan_datafusion_err};

const CAUSE: &str = "No function matches the given name and argument types";

pub fn reworded(error: DataFusionError) -> DataFusionError {
    match error.find_root() {
        DataFusionError::Plan(message) if message.contains("Internal error") => {
            match message.rfind(CAUSE) {
                Some(start) => plan_datafusion_err!("{}", &message[start..]),
                None => error,
            }
        }
        DataFusionError::Internal(message) if message.contains("while finalizing writes") => {
            let advice = "a file could not be written in full, and parts of it may be left: check \
                that its folder is one that you may write to, and has space";
            std::io::Error::other(advice).into()
        }
        _ => error,
    }
}
