//! Reads typed values out of a table's options, and collects what is wrong with them.
//!
//! Nothing here fails. A table that another engine made must open whatever its options say, if
//! only so that ALTER can reset one; each objection blocks just the operations that it affects.

use std::collections::BTreeMap;
use std::fmt::Display;

use itertools::Itertools;

use super::honoured::{Opt, Spec};
use super::keys::{self, Known};
use super::objection::{Blocks, Objection};
use super::value::{NameList, OrBlank, Value};
use crate::format::types::DataField;

pub(super) struct OptionReader<'a> {
    options: &'a BTreeMap<String, String>,
    pub objections: Vec<Objection>,
}

impl<'a> OptionReader<'a> {
    pub fn new(options: &'a BTreeMap<String, String>) -> Self {
        let objection = |(key, value): (&String, &String)| {
            let (blocks, message) = match keys::look_up(key)? {
                Known::Honoured(spec) => (spec.blocks, spec.complaint(key, value)?),
                Known::Lacking(lack) => (lack.blocks, lack.complaint(key, value)?),
                Known::Stored(_) => return None,
            };
            Some(Objection { blocks, message })
        };
        Self { options, objections: options.iter().filter_map(objection).collect() }
    }

    /// Objects to the option `key`. `problem` continues the sentence.
    pub fn object(&mut self, blocks: Blocks, key: &str, problem: impl Display) {
        self.object_to_table(blocks, format!("the option '{key}' {problem}"));
    }

    /// Objects to an option's value. That blocks as much as a value that does not parse.
    pub fn object_to<T>(&mut self, option: &Opt<T>, problem: impl Display) {
        self.object(option.0.blocks, option.0.key, problem);
    }

    /// Objects to a column that the option `key` names. `problem` follows a "which".
    pub fn object_to_column(&mut self, blocks: Blocks, key: &str, name: &str, problem: &str) {
        self.object(blocks, key, format!("names {name}, which {problem}"));
    }

    pub fn object_to_table(&mut self, blocks: Blocks, message: String) {
        self.objections.push(Objection { blocks, message });
    }

    pub fn has_key(&self, key: &str) -> bool {
        self.options.contains_key(key)
    }

    /// The value that was given. `name` fills the key's angle brackets.
    pub fn given_for<T: Value>(&self, option: &Opt<T>, name: &str) -> Option<T> {
        let text = option.0.keys().find_map(|key| self.options.get(&keys::with_name(key, name)));
        T::parse(text?)
    }

    pub fn given<T: Value>(&self, option: &Opt<T>) -> Option<T> {
        self.given_for(option, "")
    }

    pub fn get_for<T: Value>(&self, option: &Opt<T>, name: &str) -> T {
        let default = || option.0.default.and_then(T::parse);
        self.given_for(option, name).or_else(default).expect("the option has a default")
    }

    pub fn get<T: Value>(&self, option: &Opt<T>) -> T {
        self.get_for(option, "")
    }

    pub fn unless_blank<T: Value>(&self, option: &Opt<OrBlank<T>>) -> Option<T> {
        self.given(option)?.0
    }

    /// Each given key that fits the option's pattern, with the name in it.
    pub fn instances(&self, spec: &Spec) -> Vec<(&'a str, &'a str)> {
        let named = |key: &'a String| Some((key.as_str(), keys::name_in(spec.key, key)?));
        self.options.keys().filter_map(named).collect()
    }

    /// Objects to each of `specs` that is set to something other than its default.
    pub fn object_if_set(&mut self, specs: &[Spec], problem: &str) {
        for (spec, (key, value)) in specs.iter().cartesian_product(self.options) {
            let is_spec = spec.keys().any(|own| own == key || keys::name_in(own, key).is_some());
            if is_spec && !spec.default.is_some_and(|default| default.eq_ignore_ascii_case(value)) {
                self.object(Blocks::Nothing, key, problem);
            }
        }
    }

    /// The fields that `key` names. Objects to a name that is unknown or repeated.
    pub fn resolve<'f>(
        &mut self,
        blocks: Blocks,
        key: &str,
        names: &[String],
        fields: &'f [DataField],
    ) -> Vec<&'f DataField> {
        if let Some(name) = names.iter().duplicates().next() {
            self.object(blocks, key, format!("names the column {name} twice"));
        }
        let resolve = |name: &String| {
            let found = fields.iter().find(|field| field.name == *name);
            if found.is_none() {
                let near = keys::nearest(name, fields.iter().map(|field| field.name.as_str()));
                let advice = near.map_or(String::new(), |near| format!(": did you mean {near}?"));
                self.object(blocks, key, format!("names {name}, which is not a column{advice}"));
            }
            found
        };
        names.iter().unique().filter_map(resolve).collect()
    }

    /// The columns that an option lists. `name` fills the key's angle brackets, if it has any.
    pub fn columns<'f>(
        &mut self,
        option: &Opt<NameList>,
        name: &str,
        fields: &'f [DataField],
    ) -> Vec<&'f DataField> {
        let names = self.given_for(option, name).map_or(vec![], |names| names.0);
        self.resolve(option.0.blocks, &keys::with_name(option.0.key, name), &names, fields)
    }
}

pub(super) fn ids(fields: &[&DataField]) -> Vec<i32> {
    fields.iter().map(|field| field.id).collect()
}
