//! A connection's settings under PostgreSQL's names. A name with a dot is one of the session's own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::failure::{BAD_VALUE, ClientResult, refuse};
use super::{SqlServerOptions, USER};
use crate::format::options::parse_duration;
use crate::sql::Engine;

const TIME_ZONE: &str = "TimeZone";
const SEARCH_PATH: &str = "search_path";
const TIMEOUT: &str = "statement_timeout";
const READ_ONLY: &str = "default_transaction_read_only";
const ENGINE_TIME_ZONE: &str = "datafusion.execution.time_zone";

/// The settings that cannot change: each with its value, and the prefixes of other values that are
/// accepted as meaning the same.
const FIXED: [(&str, &str, &[&str]); 17] = [
    ("client_encoding", "UTF8", &["utf", "unicode", "sql_ascii", "'utf"]),
    ("DateStyle", "ISO, MDY", &["iso"]),
    ("IntervalStyle", "postgres", &[]),
    ("integer_datetimes", "on", &[]),
    ("is_superuser", "off", &[]),
    ("server_encoding", "UTF8", &[]),
    ("server_version", "16.0", &[]),
    ("session_authorization", USER, &[]),
    ("standard_conforming_strings", "on", &["true"]),
    ("in_hot_standby", "off", &[]),
    ("server_version_num", "160000", &[]),
    ("bytea_output", "hex", &[]),
    ("transaction_isolation", "read committed", &["read"]),
    ("default_transaction_isolation", "read committed", &["read"]),
    ("max_identifier_length", "255", &[]),
    ("max_index_keys", "32", &[]),
    ("lc_collate", "C", &[]),
];
/// A client is told the values of this many settings at the start of [`FIXED`].
const REPORTED: usize = 10;
/// Settings that drivers and tools set, and that change nothing here, with their defaults.
const IGNORED: [(&str, &str); 10] = [
    ("application_name", ""),
    ("extra_float_digits", "1"),
    ("client_min_messages", "notice"),
    ("lock_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    ("idle_session_timeout", "0"),
    ("transaction_timeout", "0"),
    ("transaction_read_only", "off"),
    ("row_security", "on"),
    ("jit", "off"),
];

type SettingValues = BTreeMap<String, String>;

pub struct ClientSettings {
    values: SettingValues,
    /// What RESET goes back to.
    initial: SettingValues,
    /// In a transaction: what a rollback goes back to, and what a commit does.
    saved: Option<(SettingValues, SettingValues)>,
    reported: SettingValues,
    longest_timeout: Duration,
}

impl ClientSettings {
    /// `parameters` are those of the client's first message.
    pub async fn start(
        engine: &Arc<Engine>,
        options: &SqlServerOptions,
        mut parameters: SettingValues,
    ) -> ClientResult<Self> {
        let read_only = if options.allow_writes { "off" } else { "on" };
        let timeout = format!("{}ms", options.statement_timeout.as_millis());
        let given = FIXED.iter().map(|(name, value, _)| (*name, *value)).chain(IGNORED);
        let given = given.chain([(READ_ONLY, read_only), (TIMEOUT, &timeout)]);
        let values = given.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let (initial, saved, reported) = Default::default();
        let mut settings =
            Self { values, initial, saved, reported, longest_timeout: options.statement_timeout };
        settings.follow(engine);
        // Without a zone of its own, the session would cast to TIMESTAMPTZ and give a TIMESTAMP.
        engine.set(ENGINE_TIME_ZONE, settings.values.get(TIME_ZONE).cloned()).await?;
        parameters.remove("user");
        let flags = parameters.remove("options").unwrap_or_default();
        let flags = flags.split_whitespace().filter_map(|flag| {
            flag.trim_start_matches("-c").trim_start_matches("--").split_once('=')
        });
        parameters.extend(flags.map(|(name, value)| (name.to_owned(), value.to_owned())));
        for (name, value) in parameters {
            settings.set(engine, &name, Some(value), false).await?;
        }
        settings.initial = settings.values.clone();
        Ok(settings)
    }

    /// Takes over what our own statements, such as USE, may have changed.
    pub fn follow(&mut self, engine: &Engine) {
        let zone = engine.setting(ENGINE_TIME_ZONE).filter(|zone| !zone.is_empty());
        self.values.insert(TIME_ZONE.to_owned(), zone.unwrap_or("UTC".to_owned()));
        self.values.insert(SEARCH_PATH.to_owned(), engine.current_database());
    }

    pub fn timeout(&self) -> Duration {
        let own = timeout(&self.values[TIMEOUT]).filter(|own| !own.is_zero());
        own.unwrap_or(Duration::MAX).min(self.longest_timeout)
    }

    pub fn is_read_only(&self) -> bool {
        matches!(&*self.values[READ_ONLY].to_lowercase(), "on" | "true" | "yes" | "1")
    }

    pub fn all(&self) -> SettingValues {
        self.values.clone()
    }

    pub fn get(&self, engine: &Engine, name: &str) -> ClientResult<String> {
        let own = self.values.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        let found = own.map(|(_, value)| value.clone()).or_else(|| engine.setting(name));
        found.map_or_else(|| unknown(name), Ok)
    }

    pub async fn set(
        &mut self,
        engine: &Arc<Engine>,
        name: &str,
        value: Option<String>,
        is_local: bool,
    ) -> ClientResult<()> {
        if is_local && self.saved.is_none() {
            return Ok(());
        }
        let known = self.values.keys().find(|known| known.eq_ignore_ascii_case(name)).cloned();
        let name = known.unwrap_or_else(|| name.to_lowercase());
        let value = value.or_else(|| self.initial.get(&name).cloned());
        self.apply(engine, &name, value).await?;
        if let Some((_, kept)) = self.saved.as_mut().filter(|_| !is_local) {
            kept.remove(&name);
            kept.extend(self.values.get(&name).map(|value| (name.clone(), value.clone())));
        }
        Ok(())
    }

    async fn apply(
        &mut self,
        engine: &Arc<Engine>,
        name: &str,
        value: Option<String>,
    ) -> ClientResult<()> {
        let fixed = FIXED.iter().find(|(fixed, ..)| *fixed == name);
        match (name, value, fixed) {
            (name, value, _) if name.contains('.') => {
                engine.set(name, value.clone()).await?;
                self.values.remove(name);
                self.values.extend(value.map(|value| (name.to_owned(), value)));
            }
            (TIME_ZONE, zone, _) => engine.set(ENGINE_TIME_ZONE, zone).await?,
            (SEARCH_PATH, Some(path), _) => {
                let databases = engine.catalog(None)?.1.databases().await?;
                let names = path.split(',').map(|name| name.trim().trim_matches('"'));
                let mut existing = names.filter(|name| databases.iter().any(|it| it == name));
                engine.enter(&engine.current_catalog(), existing.next());
            }
            (_, Some(value), Some((_, own, alike))) => {
                let lower = value.to_lowercase();
                if !value.eq_ignore_ascii_case(own)
                    && !alike.iter().any(|start| lower.starts_with(start))
                {
                    return refuse(BAD_VALUE, format!("{name} can only be {own} here"));
                }
            }
            (TIMEOUT, Some(value), _) if timeout(&value).is_none() => {
                return refuse(
                    BAD_VALUE,
                    format!("{TIMEOUT} must be a time such as '30s', not '{value}'"),
                );
            }
            (name, Some(value), _) if self.values.contains_key(name) => {
                _ = self.values.insert(name.to_owned(), value)
            }
            _ => return unknown(name),
        }
        self.follow(engine);
        Ok(())
    }

    pub fn begin(&mut self) {
        self.saved = Some((self.all(), self.all()));
    }

    pub async fn end(&mut self, engine: &Arc<Engine>, commits: bool) -> ClientResult<()> {
        let Some((before, kept)) = self.saved.take() else { return Ok(()) };
        self.restore(engine, if commits { kept } else { before }).await
    }

    pub async fn reset_all(&mut self, engine: &Arc<Engine>) -> ClientResult<()> {
        self.restore(engine, self.initial.clone()).await
    }

    async fn restore(&mut self, engine: &Arc<Engine>, wanted: SettingValues) -> ClientResult<()> {
        for name in self.all().keys().chain(wanted.keys()) {
            if self.values.get(name) != wanted.get(name) {
                self.apply(engine, name, wanted.get(name).cloned()).await?;
            }
        }
        Ok(())
    }

    /// The settings that a client must be told of, and has not been.
    pub fn take_unreported(&mut self) -> Vec<(String, String)> {
        let names = FIXED[..REPORTED].iter().map(|(name, ..)| *name).chain([
            TIME_ZONE,
            READ_ONLY,
            IGNORED[0].0,
        ]);
        let now = names.map(|name| (name.to_owned(), self.values[name].clone()));
        now.filter(|(name, value)| {
            self.reported.insert(name.clone(), value.clone()).as_ref() != Some(value)
        })
        .collect()
    }
}

fn unknown<T>(name: &str) -> ClientResult<T> {
    refuse("42704", format!("unrecognized configuration parameter \"{name}\""))
}

/// A bare number is milliseconds.
fn timeout(text: &str) -> Option<Duration> {
    text.parse().ok().map(Duration::from_millis).or_else(|| parse_duration(text))
}
