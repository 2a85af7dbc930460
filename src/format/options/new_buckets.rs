//! The buckets of a new keyed table that names none: one, and more as it grows.
//!
//! Java's default is dynamic buckets, where every write must read an index of all keys. Fixed
//! buckets need none, and every version of Java reads and writes them.

use std::collections::BTreeMap;

use super::honoured::{BUCKET, BUCKET_GROWTH};

type Options = BTreeMap<String, String>;

const DEFAULTS: [(&str, &str); 2] = [(BUCKET.0.key, "1"), (BUCKET_GROWTH.0.key, "8 gb")];

/// Whether the option chooses a kind of buckets.
pub fn names_buckets(key: &str) -> bool {
    key == BUCKET.0.key || key.starts_with("dynamic-bucket.")
}

/// Does nothing if `bucket` is given.
pub fn add_default_buckets(options: &mut Options) {
    if !options.contains_key(BUCKET.0.key) {
        for (key, value) in DEFAULTS {
            options.entry(key.to_owned()).or_insert_with(|| value.to_owned());
        }
    }
}

/// Takes back what [`add_default_buckets`] has added.
pub fn remove_default_buckets(options: &mut Options) {
    if DEFAULTS.iter().all(|(key, value)| options.get(*key).is_some_and(|given| given == value)) {
        DEFAULTS.iter().for_each(|(key, _)| _ = options.remove(*key));
    }
}
