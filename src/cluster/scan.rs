//! A scan as it travels: the very files and sections that the session chose.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_expr::LexOrdering;
use itertools::Itertools;
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use super::packet::{Packer, SortForm, Unpacker, malformed};
use crate::datafile::read::{DataFile, ZoneClues};
use crate::exec::{GroupMember, Scan, ScanColumn, ScanGroup, ScanOrder, ScanSection};
use crate::format::paths::as_text;
use crate::format::schema::TableSchema;
use crate::table::Table;
use crate::table::description::SharedSchema;
use crate::table::split::FileGroup;

#[derive(Serialize, Deserialize)]
pub struct ScanForm {
    /// Those that the files were written with, by id.
    schemas: BTreeMap<i64, SharedSchema>,
    sections: Vec<SectionForm>,
    columns: Vec<ScanColumn>,
    filters: Vec<usize>,
    keep_retractions: bool,
    is_keyed: bool,
    order: OrderForm,
    fetch: Option<usize>,
    partitions: usize,
    is_lookup: bool,
}

#[derive(Serialize, Deserialize)]
enum OrderForm {
    Any,
    EndsFirst,
    WithinSplit,
    KeyRanges,
    Sorted(Vec<SortForm>),
}

#[derive(Serialize, Deserialize)]
struct SectionForm {
    split: usize,
    runs: Vec<Vec<GroupForm>>,
    keys_are_unique: bool,
    needs_sequence_numbers: bool,
    has_retractions: bool,
    folded_fields: Option<Vec<i32>>,
}

#[derive(Serialize, Deserialize)]
struct GroupForm {
    index: u32,
    partition: Vec<(i32, usize)>,
    members: Vec<MemberForm>,
    files: FileGroup,
    newer: Option<Vec<GroupForm>>,
}

#[derive(Serialize, Deserialize)]
struct MemberForm {
    #[serde(with = "as_text")]
    path: Path,
    size: u64,
    rows: usize,
    schema: i64,
    zone_clues: ZoneClues,
    fields: Option<Vec<i32>>,
}

type Schemas = BTreeMap<i64, Arc<TableSchema>>;

impl ScanForm {
    /// Leaves out what only serves the optimizer, and the dynamic filters, which only prune.
    pub fn of(scan: &Scan, packer: &mut Packer) -> Result<Self> {
        let groups = scan.sections.iter().flat_map(ScanSection::groups);
        let groups = groups.flat_map(|group| group.newer.iter().flatten().chain([group]));
        let schemas = groups.flat_map(|group| &group.members).map(|member| &member.file.schema);
        let schemas = schemas.unique_by(|schema| schema.id);
        Ok(Self {
            schemas: schemas.map(|schema| (schema.id, SharedSchema::of(schema))).collect(),
            sections: scan.sections.iter().map(|one| SectionForm::of(one, packer)).try_collect()?,
            columns: scan.columns.clone(),
            filters: packer.expressions(&scan.filters)?,
            keep_retractions: scan.keep_retractions,
            is_keyed: scan.is_keyed,
            order: match &scan.order {
                ScanOrder::Any => OrderForm::Any,
                ScanOrder::EndsFirst => OrderForm::EndsFirst,
                ScanOrder::WithinSplit => OrderForm::WithinSplit,
                ScanOrder::KeyRanges => OrderForm::KeyRanges,
                ScanOrder::Sorted(ordering) => OrderForm::Sorted(packer.ordering(ordering)?),
            },
            fetch: scan.fetch,
            partitions: scan.partitions,
            is_lookup: scan.is_lookup,
        })
    }

    pub fn into_scan(self, table: Table, unpacker: &Unpacker) -> Result<Scan> {
        let schemas = self.schemas.into_iter();
        let schemas = schemas.map(|(id, schema)| (id, Arc::new(schema.into_schema()))).collect();
        let sections = self.sections.into_iter().map(|one| one.into_section(&schemas, unpacker));
        let mut scan = Scan {
            schema: Arc::clone(table.schema()),
            config: Arc::clone(table.config()),
            sections: sections.try_collect()?,
            ranges: vec![None; self.columns.len()].into(),
            columns: self.columns,
            filters: unpacker.expressions(&self.filters, &table.schema().arrow_schema())?,
            dynamic_filters: Vec::new(),
            keep_retractions: self.keep_retractions,
            is_keyed: self.is_keyed,
            order: ScanOrder::Any,
            fetch: self.fetch,
            partitions: self.partitions.max(1),
            is_lookup: self.is_lookup,
            files_pruned: 0,
            table,
        };
        scan.order = match self.order {
            OrderForm::Any => ScanOrder::Any,
            OrderForm::EndsFirst => ScanOrder::EndsFirst,
            OrderForm::WithinSplit => ScanOrder::WithinSplit,
            OrderForm::KeyRanges => ScanOrder::KeyRanges,
            OrderForm::Sorted(order) => {
                let order = unpacker.ordering(&order, &*scan.output_schema()?)?;
                ScanOrder::Sorted(
                    LexOrdering::new(order).ok_or_else(|| malformed("an order is empty"))?,
                )
            }
        };
        Ok(scan)
    }
}

impl SectionForm {
    fn of(section: &ScanSection, packer: &mut Packer) -> Result<Self> {
        Ok(Self {
            split: section.split,
            runs: section.runs.iter().map(|run| GroupForm::of_all(run, packer)).try_collect()?,
            keys_are_unique: section.keys_are_unique,
            needs_sequence_numbers: section.needs_sequence_numbers,
            has_retractions: section.has_retractions,
            folded_fields: section.folded_fields.clone(),
        })
    }

    fn into_section(self, schemas: &Schemas, unpacker: &Unpacker) -> Result<ScanSection> {
        let run = |run| GroupForm::into_groups(run, schemas, unpacker);
        Ok(ScanSection {
            split: self.split,
            runs: self.runs.into_iter().map(run).try_collect()?,
            keys_are_unique: self.keys_are_unique,
            needs_sequence_numbers: self.needs_sequence_numbers,
            has_retractions: self.has_retractions,
            folded_fields: self.folded_fields,
        })
    }
}

impl GroupForm {
    fn of_all(groups: &[Arc<ScanGroup>], packer: &mut Packer) -> Result<Vec<Self>> {
        groups.iter().map(|group| Self::of(group, packer)).collect()
    }

    fn into_groups(
        forms: Vec<Self>,
        schemas: &Schemas,
        unpacker: &Unpacker,
    ) -> Result<Vec<Arc<ScanGroup>>> {
        forms.into_iter().map(|form| form.into_group(schemas, unpacker).map(Arc::new)).collect()
    }

    fn of(group: &ScanGroup, packer: &mut Packer) -> Result<Self> {
        let member = |GroupMember { file, fields }: &GroupMember| MemberForm {
            path: file.path.clone(),
            size: file.size,
            rows: file.rows,
            schema: file.schema.id,
            zone_clues: file.zone_clues.clone(),
            fields: fields.clone(),
        };
        let partition = group.partition.iter().map(|(id, value)| Ok((*id, packer.value(value)?)));
        Ok(Self {
            index: group.index,
            partition: partition.collect::<Result<_>>()?,
            members: group.members.iter().map(member).collect(),
            files: group.files.clone(),
            newer: group.newer.as_ref().map(|newer| Self::of_all(newer, packer)).transpose()?,
        })
    }

    fn into_group(self, schemas: &Schemas, unpacker: &Unpacker) -> Result<ScanGroup> {
        let member = |MemberForm { path, size, rows, schema, zone_clues, fields }| {
            let schema = schemas.get(&schema).ok_or_else(|| malformed("it lacks a schema"))?;
            let file = DataFile {
                place: Default::default(),
                path,
                size,
                rows,
                schema: Arc::clone(schema),
                zone_clues,
            };
            Ok(GroupMember { file, fields })
        };
        let partition = self.partition.iter().map(|&(id, value)| Ok((id, unpacker.value(value)?)));
        Ok(ScanGroup {
            index: self.index,
            partition: partition.collect::<Result<_>>()?,
            members: self.members.into_iter().map(member).collect::<Result<_>>()?,
            files: self.files,
            newer: self
                .newer
                .map(|newer| Self::into_groups(newer, schemas, unpacker))
                .transpose()?,
        })
    }
}
