//! The everyday functions of Spark and Flink, for sessions, executors and computed columns alike.
//!
//! Take `date_add('2024-01-31', 1)`.
//!
//! 1. [`time`], like each other topic, lists [`overload`]s: a name, the type families of its
//!    arguments, and a body.
//! 2. [`function`] makes one DataFusion function of the overloads that share a name. It picks the
//!    one that takes a time and an integer. A call that no overload takes goes to DataFusion's
//!    function of that name, if there is one.
//! 3. [`call`] gives the body its arguments as arrays of one *plain type* for each family, so that
//!    no body deals with constants, string views or dictionaries.
//!
//! What only SQL can say, such as the bare `DAY` of `timestampadd`, is left to [`spellings`].

mod call;
mod collect;
mod collections;
mod function;
mod json;
mod overload;
mod patterns;
pub mod spellings;
mod strings;
mod time;
mod url;
mod values;
mod variants;

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::config::ConfigOptions;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateDefaults};
use datafusion::logical_expr::ScalarUDF;
use itertools::Itertools;

use function::Function;
use overload::Overload;

/// DataFusion's own functions, under each of their names.
static ORIGINALS: LazyLock<HashMap<String, Arc<ScalarUDF>>> = LazyLock::new(|| {
    let mut by_name = HashMap::new();
    for function in SessionStateDefaults::default_scalar_functions() {
        for name in function.aliases().iter().map(String::as_str).chain([function.name()]) {
            by_name.insert(name.to_owned(), Arc::clone(&function));
        }
    }
    by_name
});

static OVERLOADS: LazyLock<HashMap<&str, Vec<Overload>>> = LazyLock::new(|| {
    let topics = [
        collections::overloads(),
        json::overloads(),
        patterns::overloads(),
        strings::overloads(),
        time::overloads(),
        url::overloads(),
        values::overloads(),
        variants::overloads(),
    ];
    let named =
        |overload: Overload| overload.names.split(' ').map(move |name| (name, overload.clone()));
    let mut overloads = topics.into_iter().flatten().flat_map(named).into_group_map();
    // We take over every alias of a DataFusion function that we shadow. A rebuilt session registers
    // its functions anew, in any order, and DataFusion's function, if it were left under one alias,
    // would then take back all its names.
    let owners = overloads.keys().filter_map(|name| ORIGINALS.get(*name)).collect_vec();
    for owner in owners {
        for name in owner.aliases().iter().map(String::as_str).chain([owner.name()]) {
            overloads.entry(name).or_default();
        }
    }
    overloads
});

/// Adds the functions, except under a name that the application has taken.
pub fn register(state: &mut SessionState) {
    for (name, overloads) in OVERLOADS.iter() {
        if is_free(state, name) {
            let function = Function::new(name, overloads, state.config_options());
            // A session's registry refuses nothing.
            _ = state.register_udf(Arc::new(function.into()));
        }
    }
    for function in collect::functions() {
        if is_free(state, function.name()) {
            _ = state.register_udaf(Arc::new(function));
        }
    }
}

/// Whether the name is that of no function, or only of a scalar one of DataFusion's own.
pub fn is_free(state: &SessionState, name: &str) -> bool {
    state.scalar_functions().get(name).is_none_or(|function| is_original(function))
        && !state.higher_order_functions().contains_key(name)
        && !state.aggregate_functions().contains_key(name)
        && !state.window_functions().contains_key(name)
}

/// Whether the function is DataFusion's own.
pub fn is_original(function: &ScalarUDF) -> bool {
    let type_of = |function: &ScalarUDF| <dyn Any>::type_id(&**function.inner());
    ORIGINALS.get(function.name()).is_some_and(|original| type_of(original) == type_of(function))
}

/// One of this module's functions, whatever a session has under its name.
pub fn named(name: &str, config: &ConfigOptions) -> Option<Arc<ScalarUDF>> {
    let (name, overloads) = OVERLOADS.get_key_value(name)?;
    Some(Arc::new(Function::new(name, overloads, config).into()))
}

/// The same function for a session without a zone, if it is one of this module's.
pub fn in_utc(function: &ScalarUDF) -> Option<ScalarUDF> {
    Some(as_ours(function)?.configured(&ConfigOptions::default()).into())
}

fn as_ours(function: &ScalarUDF) -> Option<&Function> {
    <dyn Any>::downcast_ref(&**function.inner())
}
