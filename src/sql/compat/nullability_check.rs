//! DataFusion's logical and physical plans disagree on whether such as `x IS TRUE` may be NULL, and
//! it takes that for an internal error below an aggregate. We switch the comparison off.

use datafusion::config::ConfigOptions;

pub fn switch_off(options: &mut ConfigOptions) {
    options.execution.skip_physical_aggregate_schema_check = true;
}
