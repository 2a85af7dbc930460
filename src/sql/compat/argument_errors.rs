//! DataFusion calls an argument of the wrong type an internal error, and asks for a bug report.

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
        _ => error,
    }
}
