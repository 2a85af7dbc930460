//! Reads the options of a source catalog, refusing any that nothing reads.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use datafusion::arrow::array::timezone::Tz;
use datafusion::common::{Result, plan_datafusion_err, plan_err};

use crate::format::options::nearest;

/// Text that must reach no file, log or error. It has no `Display`, and its `Debug` hides it.
#[derive(Clone, Default)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: String) -> Self {
        Self(text)
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

/// The options that are not yet taken. A connector takes those that it knows.
pub struct SourceOptions {
    kind: String,
    left: BTreeMap<String, String>,
    known: Vec<&'static str>,
}

impl SourceOptions {
    pub fn new(kind: &str, options: BTreeMap<String, String>) -> Self {
        Self { kind: kind.to_owned(), left: options, known: Vec::new() }
    }

    pub fn take(&mut self, key: &'static str) -> Option<String> {
        self.known.push(key);
        self.left.remove(key)
    }

    pub fn require(&mut self, key: &'static str) -> Result<String> {
        self.take(key).ok_or_else(|| {
            let typo = nearest(key, self.left.keys().map(String::as_str));
            let hint = typo.map(|typo| format!(", not '{typo}'")).unwrap_or_default();
            plan_datafusion_err!("a {} catalog needs the option '{key}'{hint}", self.kind)
        })
    }

    /// `expected` completes "must be …". The error shows the value, so it is not for secrets.
    pub fn parse<T: FromStr>(&mut self, key: &'static str, expected: &str) -> Result<Option<T>> {
        let parse = |value: String| {
            value
                .trim()
                .parse()
                .map_err(|_| plan_datafusion_err!("'{key}' must be {expected}, not '{value}'"))
        };
        self.take(key).map(parse).transpose()
    }

    pub fn choose<T: Copy>(
        &mut self,
        key: &'static str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>> {
        let Some(value) = self.take(key) else { return Ok(None) };
        match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value.trim())) {
            Some((_, choice)) => Ok(Some(*choice)),
            None => {
                let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
                plan_err!("'{key}' must be one of {}, not '{value}'", names.join(", "))
            }
        }
    }

    /// `password`, or the environment variable that `password-env` names.
    pub fn password(&mut self) -> Result<Option<Secret>> {
        self.secret("password", "password-env")
    }

    /// The option `key`, or the environment variable that the option `by_variable` names.
    pub fn secret(
        &mut self,
        key: &'static str,
        by_variable: &'static str,
    ) -> Result<Option<Secret>> {
        match (self.take(key), self.take(by_variable)) {
            (Some(_), Some(_)) => plan_err!("set '{key}' or '{by_variable}', not both"),
            (None, Some(variable)) => match std::env::var(&variable) {
                Ok(secret) => Ok(Some(Secret(secret))),
                Err(_) => {
                    plan_err!("the environment variable that '{by_variable}' names is not set")
                }
            },
            (secret, None) => Ok(secret.map(Secret)),
        }
    }

    /// Takes the option `server-time-zone`.
    pub fn time_zone(&mut self) -> Result<Option<Tz>> {
        self.parse("server-time-zone", "a zone such as 'Asia/Shanghai' or '+08:00'")
    }

    /// Takes every option that starts with `prefix`, and strips the prefix from its name.
    pub fn take_prefixed(&mut self, prefix: &str) -> BTreeMap<String, Secret> {
        let taken = self.left.extract_if(.., |key, _| key.starts_with(prefix));
        taken.map(|(key, value)| (key[prefix.len()..].to_owned(), Secret(value))).collect()
    }

    pub fn refuse_the_rest(self) -> Result<()> {
        let Some(key) = self.left.keys().next() else { return Ok(()) };
        let hint = match nearest(key, self.known.iter().copied()) {
            Some(known) => format!("did you mean '{known}'?"),
            None => format!("it has {}", self.known.join(", ")),
        };
        plan_err!("a {} catalog has no option '{key}': {hint}", self.kind)
    }
}
