//! What Java asks of a table beyond what we need ourselves (`SchemaValidation`).
//!
//! Java checks these whenever it opens a table. Here they stop only the CREATE or ALTER that would
//! break one, so that a table which already does can still be used and mended.

use itertools::Itertools;

use super::aggregates::unmet_type;
use super::config::*;
use super::honoured::*;
use super::java_types;
use super::keys::with_name;
use super::objection::{Blocks, Objection};
use super::reader::OptionReader;
use super::value::{NameList, Value};
use crate::format::schema::TableSchema;
use crate::format::types::TypeKind;

/// The kinds of `pk-<kind>.index.columns`. Java neither renames nor drops a column that one of them
/// lists.
const KEY_INDEXES: [&str; 5] = ["bitmap", "btree", "full-text", "multivalue", "vector"];

pub(super) fn objections(schema: &TableSchema, config: &TableConfig) -> Vec<Objection> {
    let mut rules = JavaRules { reader: OptionReader::new(&schema.options), schema, config };
    rules.reading();
    rules.maintenance();
    rules.limits();
    rules.field_settings();
    rules.aggregates();
    rules.listed_columns();
    java_types::check(&mut rules.reader, schema);
    rules.reader.objections
}

struct JavaRules<'a> {
    reader: OptionReader<'a>,
    schema: &'a TableSchema,
    config: &'a TableConfig,
}

impl JavaRules<'_> {
    fn value<T: Value>(&self, key: &str) -> Option<T> {
        T::parse(self.schema.options.get(key)?)
    }

    fn is_on(&self, key: &str) -> bool {
        self.value(key) == Some(true)
    }

    fn refuse_if(&mut self, is_broken: bool, key: &str, problem: impl std::fmt::Display) {
        if is_broken {
            self.reader.object(Blocks::Nothing, key, problem);
        }
    }

    fn reading(&mut self) {
        let key = "streaming-read-overwrite";
        let problem = "needs a table with a primary key: use 'streaming-read-append-overwrite'";
        self.refuse_if(self.is_on(key) && !self.schema.is_keyed(), key, problem);
        let producer = self.config.changelog_producer;
        let repeats =
            matches!(producer, ChangelogProducer::Lookup | ChangelogProducer::FullCompaction);
        let problem = format!("cannot be combined with 'changelog-producer' = '{producer}'");
        self.refuse_if(self.is_on(key) && repeats, key, problem);

        let scan = &self.config.scan;
        let has_start = scan.travel.is_some() || scan.incremental.is_some();
        for key in ["scan.mode", "log.scan"] {
            let needs_start =
                self.value::<String>(key).is_some_and(|mode| super::needs_start(&mode));
            let problem =
                "needs a snapshot or a time, which belong to one query: give it as a hint";
            self.refuse_if(needs_start && !has_start, key, problem);
        }
        let is_blank = self.value::<String>("consumer-id").is_some_and(|id| id.is_empty());
        self.refuse_if(is_blank, "consumer-id", "cannot be empty");
        self.refuse_if(self.is_on("auto-create"), "auto-create", "must be false in a catalog");
    }

    fn maintenance(&mut self) {
        let config = self.config;
        self.refuse_if(
            config.bucket_mode == BucketMode::Unaware
                && config.compaction.full_delta_commits.is_some(),
            FULL_COMPACTION_COMMITS.0.key,
            "needs a primary key, or a fixed number of buckets",
        );

        if self.is_on("manifest-sort.enabled") {
            let partitions = &self.schema.partition_keys;
            let is_flat = partitions.is_empty();
            self.refuse_if(is_flat, "manifest-sort.enabled", "needs a partitioned table");
            let key = "manifest-sort.partition-field";
            let field = self.value::<String>(key).filter(|field| !field.is_empty());
            let is_other = field.is_some_and(|field| !partitions.contains(&field));
            self.refuse_if(is_other, key, "must name a partition column");
        }
    }

    fn limits(&mut self) {
        let share = "variant.shredding.minFieldCardinalityRatio";
        let mut limits = vec![
            ("sort-spill-threshold", 2.0, None),
            ("variant.shredding.maxInferBufferRow", 1.0, None),
            (share, 0.0, Some(1.0)),
        ];
        let mode = self.value::<String>("variant.shredding.inferenceMode");
        if mode.is_some_and(|mode| mode.eq_ignore_ascii_case("adaptive")) {
            let key = "variant.shredding.adaptive.retentionRatio";
            let (kept, admitted) = (self.value(key), self.value(share));
            let is_above = kept.unwrap_or(0.05) > admitted.unwrap_or(0.1);
            self.refuse_if(is_above, key, format!("cannot be above '{share}'"));
            limits.push((key, 0.0, None));
            limits.push(("variant.shredding.adaptive.maxInferBufferRow", 1.0, None));
        }
        for (key, min, max) in limits {
            let Some(value) = self.value::<f64>(key) else { continue };
            self.refuse_if(value < min, key, format!("must be at least {min}"));
            if let Some(max) = max {
                self.refuse_if(value > max, key, format!("must be at most {max}"));
            }
        }
    }

    /// Java cuts a `fields.…` key at its dots and commas, and looks for columns in the second part.
    fn field_settings(&mut self) {
        let schema = self.schema;
        for key in schema.options.keys().filter(|key| key.starts_with("fields")) {
            let parts = key.split('.').collect_vec();
            let columns = parts.get(1).copied().unwrap_or_default();
            let is_found = |name: &str| match schema.field(name) {
                Some(field) => {
                    parts.len() <= 3 || !matches!(field.data_type.kind, TypeKind::Row(_))
                }
                None => name == "default-aggregate-function",
            };
            self.refuse_if(
                !columns.split(',').all(is_found),
                key,
                "must be 'fields.<column>.<setting>', for a column with no dot or comma in its name",
            );
        }
    }

    fn aggregates(&mut self) {
        let (schema, config) = (self.schema, self.config);
        for column in &schema.fields {
            let strategy = with_name(NESTED_NULL_KEYS.0.key, &column.name);
            let aggregate = config.aggregates.get(&column.id);
            let has_no_key = aggregate.is_some_and(|aggregate| aggregate.nested_key.is_empty());
            let problem = format!("needs '{}'", with_name(NESTED_KEY.0.key, &column.name));
            self.refuse_if(has_no_key && self.reader.has_key(&strategy), &strategy, problem);
        }
        // Java gives the default function to a partition column too, unless that is in the key.
        let Some(function) = self.reader.given(&DEFAULT_FUNCTION) else { return };
        for column in schema.partition_fields() {
            let suits = match config.merge_engine {
                MergeEngine::PartialUpdate => function == AggregateFunction::LastNonNullValue,
                MergeEngine::Aggregation => unmet_type(function, &column.data_type.kind).is_none(),
                MergeEngine::Deduplicate | MergeEngine::FirstRow => true,
            };
            self.refuse_if(
                !suits && !schema.primary_keys.contains(&column.name),
                DEFAULT_FUNCTION.0.key,
                format!(
                    "cannot fold the partition column {}: give each column its own function",
                    column.name
                ),
            );
        }
    }

    fn listed_columns(&mut self) {
        let fields = &self.schema.fields;
        for key in KEY_INDEXES.map(|index| format!("pk-{index}.index.columns")) {
            let names = self.value::<NameList>(&key).map_or(vec![], |names| names.0);
            self.reader.resolve(Blocks::Nothing, &key, &names, fields);
        }
    }
}
