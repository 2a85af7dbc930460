//! The options that say how the versions of a key combine, and which of them go together
//! (`SchemaValidation`, `PartialUpdateMergeFunction`).

use super::config::*;
use super::honoured::*;
use super::objection::Blocks;
use super::reader::{OptionReader, ids};
use super::value::{NameList, Value};
use crate::format::schema::TableSchema;
use crate::format::types::DataField;

pub(super) fn engine(reader: &mut OptionReader, schema: &TableSchema) -> MergeEngine {
    if schema.is_keyed() {
        return reader.get(&MERGE_ENGINE);
    }
    let keyed_only =
        [MERGE_ENGINE.0, SEQUENCE_FIELD.0, ROWKIND_FIELD.0, CHANGELOG_PRODUCER.0, FORCE_LOOKUP.0];
    reader.object_if_set(&keyed_only, "needs a table with a primary key");
    if reader.get(&UPDATE_MODE) == UpdateMode::Upsert {
        reader.object(
            Blocks::Nothing,
            UPDATE_MODE.0.key,
            "= 'upsert' needs a table with a primary key",
        );
    }
    MergeEngine::Deduplicate
}

pub(super) fn sequence_fields(
    reader: &mut OptionReader,
    schema: &TableSchema,
    engine: MergeEngine,
) -> Vec<i32> {
    if !schema.is_keyed() {
        return vec![];
    }
    let columns = reader.columns(&SEQUENCE_FIELD, "", &schema.fields);
    require_ordered(reader, SEQUENCE_FIELD.0.key, &columns);
    if columns.is_empty() {
        reader.object_if_set(&[SEQUENCE_ORDER.0], "needs a 'sequence.field'");
    } else if engine == MergeEngine::FirstRow {
        reader.object_to(&SEQUENCE_FIELD, "cannot be combined with 'merge-engine' = 'first-row'");
    }
    ids(&columns)
}

fn require_ordered(reader: &mut OptionReader, key: &str, columns: &[&DataField]) {
    for column in columns.iter().filter(|column| column.data_type.kind.is_nested()) {
        reader.object(
            Blocks::Reads,
            key,
            format!("orders by {}, which has a nested type", column.name),
        );
    }
}

pub(super) fn rowkind_field(reader: &mut OptionReader, schema: &TableSchema) -> Option<i32> {
    match reader.columns(&ROWKIND_FIELD, "", &schema.fields)[..] {
        [] => None,
        [column] if column.data_type.kind.is_string() => schema.is_keyed().then_some(column.id),
        _ => {
            reader.object(
                Blocks::Writes,
                ROWKIND_FIELD.0.key,
                "must name one column of a string type",
            );
            None
        }
    }
}

pub(super) fn sequence_groups(
    reader: &mut OptionReader,
    schema: &TableSchema,
    engine: MergeEngine,
) -> Vec<SequenceGroup> {
    if engine != MergeEngine::PartialUpdate {
        let partial_only = [SEQUENCE_GROUP.0, GROUP_REMOVES.0, PARTIAL_UPDATE_REMOVES.0];
        reader.object_if_set(&partial_only, "needs 'merge-engine' = 'partial-update'");
        return vec![];
    }
    let removing = reader.columns(&GROUP_REMOVES, "", &schema.fields);
    let mut groups: Vec<SequenceGroup> = vec![];
    for (key, name) in reader.instances(&SEQUENCE_GROUP.0) {
        let names = NameList::parse(name).map_or(vec![name.to_string()], |names| names.0);
        let sequence = reader.resolve(Blocks::Reads, key, &names, &schema.fields);
        require_ordered(reader, key, &sequence);
        let mut fields = reader.columns(&SEQUENCE_GROUP, name, &schema.fields);
        fields.retain(|field| !sequence.contains(field));
        for column in sequence.iter().chain(&fields) {
            let mut grouped =
                groups.iter().flat_map(|other| other.fields.iter().chain(&other.sequence));
            let (blocks, problem) = if schema.primary_keys.contains(&column.name) {
                (Blocks::Reads, "is in the primary key")
            } else if schema.places_rows(&column.name) {
                (Blocks::Writes, "is a partition column")
            } else if grouped.any(|id| *id == column.id) {
                (Blocks::Reads, "is in another sequence group")
            } else {
                continue;
            };
            reader.object_to_column(blocks, key, &column.name, problem);
        }
        let removes_record = sequence.iter().any(|column| removing.contains(column));
        groups.push(SequenceGroup {
            sequence: ids(&sequence),
            fields: ids(&fields),
            removes_record,
        });
    }
    for column in removing {
        if !groups.iter().any(|group| group.sequence.contains(&column.id)) {
            let problem = "orders no sequence group";
            reader.object_to_column(Blocks::Reads, GROUP_REMOVES.0.key, &column.name, problem);
        }
    }
    groups
}

pub(super) fn removes_on_delete(
    reader: &mut OptionReader,
    engine: MergeEngine,
    groups: &[SequenceGroup],
) -> bool {
    if engine != MergeEngine::Aggregation {
        reader.object_if_set(&[AGGREGATION_REMOVES.0], "needs 'merge-engine' = 'aggregation'");
    }
    if reader.get(&IGNORE_DELETE) {
        let removing = [PARTIAL_UPDATE_REMOVES.0, GROUP_REMOVES.0, AGGREGATION_REMOVES.0];
        reader.object_if_set(&removing, "cannot be combined with 'ignore-delete'");
    }
    if !groups.is_empty() && reader.get(&PARTIAL_UPDATE_REMOVES) {
        let problem =
            format!("cannot be combined with a sequence group: use '{}'", GROUP_REMOVES.0.key);
        reader.object_to(&PARTIAL_UPDATE_REMOVES, problem);
    }
    match engine {
        MergeEngine::PartialUpdate => reader.get(&PARTIAL_UPDATE_REMOVES),
        MergeEngine::Aggregation => reader.get(&AGGREGATION_REMOVES),
        MergeEngine::Deduplicate | MergeEngine::FirstRow => false,
    }
}

pub(super) fn changelog_producer(
    reader: &mut OptionReader,
    schema: &TableSchema,
    engine: MergeEngine,
) -> ChangelogProducer {
    let producer =
        if schema.is_keyed() { reader.get(&CHANGELOG_PRODUCER) } else { ChangelogProducer::None };
    if engine == MergeEngine::FirstRow
        && matches!(producer, ChangelogProducer::Input | ChangelogProducer::FullCompaction)
    {
        reader.object_to(
            &CHANGELOG_PRODUCER,
            "must be 'none' or 'lookup' under 'merge-engine' = 'first-row'",
        );
    }
    if producer == ChangelogProducer::Lookup {
        reader.object_if_set(
            &[FULL_COMPACTION_COMMITS.0],
            "cannot be combined with 'changelog-producer' = 'lookup'",
        );
    }
    if matches!(producer, ChangelogProducer::None | ChangelogProducer::Input) {
        reader.object_if_set(
            &[ROW_DEDUPLICATE.0],
            "needs 'changelog-producer' = 'lookup' or 'full-compaction'",
        );
    }
    producer
}

pub(super) fn changelog_ignored_fields(
    reader: &mut OptionReader,
    schema: &TableSchema,
) -> Vec<i32> {
    if !reader.get(&ROW_DEDUPLICATE) {
        reader.object_if_set(
            &[ROW_DEDUPLICATE_IGNORES.0],
            "needs 'changelog-producer.row-deduplicate' = 'true'",
        );
    }
    ids(&reader.columns(&ROW_DEDUPLICATE_IGNORES, "", &schema.fields))
}

pub(super) fn deletion_vectors(
    reader: &mut OptionReader,
    engine: MergeEngine,
    producer: ChangelogProducer,
) -> bool {
    let enabled = reader.get(&DELETION_VECTORS);
    let rivals = [
        (engine == MergeEngine::FirstRow, "'merge-engine' = 'first-row'"),
        (producer == ChangelogProducer::FullCompaction, "'changelog-producer' = 'full-compaction'"),
    ];
    for (_, rival) in rivals.iter().filter(|(set, _)| enabled && *set) {
        reader.object(
            Blocks::Writes,
            DELETION_VECTORS.0.key,
            format!("cannot be combined with {rival}"),
        );
    }
    enabled
}
