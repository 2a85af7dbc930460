//! The functions that every executor has: DataFusion's and ours. A plan carries only their names.

use std::any::Any;
use std::sync::{Arc, LazyLock};

use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF, WindowUDF};
use datafusion::prelude::SessionConfig;

use crate::functions;
use crate::sql::compat;

static BUILT_IN: LazyLock<SessionState> = LazyLock::new(|| {
    let mut state = SessionStateBuilder::new().with_default_features().build();
    compat::register_functions(&mut state);
    functions::register(&mut state);
    state
});

/// A context in which a stage is decoded and run.
pub fn context(config: SessionConfig, runtime: Arc<RuntimeEnv>) -> TaskContext {
    let configured = |function: &Arc<ScalarUDF>| {
        let updated = function.inner().with_updated_config(config.options());
        updated.map_or_else(|| Arc::clone(function), Arc::new)
    };
    let built_in = BUILT_IN.scalar_functions().iter();
    let scalar = built_in.map(|(name, function)| (name.clone(), configured(function))).collect();
    TaskContext::new(
        None,
        String::new(),
        config,
        scalar,
        BUILT_IN.higher_order_functions().clone(),
        BUILT_IN.aggregate_functions().clone(),
        BUILT_IN.window_functions().clone(),
        runtime,
    )
}

pub fn has_scalar(function: &ScalarUDF) -> bool {
    let known = BUILT_IN.scalar_functions().get(function.name());
    known.is_some_and(|known| same_type(&**known.inner(), &**function.inner()))
        || functions::is_original(function)
}

pub fn has_higher_order(function: &HigherOrderUDF) -> bool {
    let known = BUILT_IN.higher_order_functions().get(function.name());
    known.is_some_and(|known| same_type(&**known.inner(), &**function.inner()))
}

pub fn has_aggregate(function: &AggregateUDF) -> bool {
    let known = BUILT_IN.aggregate_functions().get(function.name());
    known.is_some_and(|known| same_type(&**known.inner(), &**function.inner()))
}

pub fn has_window(function: &WindowUDF) -> bool {
    let known = BUILT_IN.window_functions().get(function.name());
    known.is_some_and(|known| same_type(&**known.inner(), &**function.inner()))
}

/// An application may have put a function of its own under a built-in name.
fn same_type(one: &dyn Any, other: &dyn Any) -> bool {
    Any::type_id(one) == Any::type_id(other)
}
