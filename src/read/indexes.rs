//! Asks the indexes of files which of their rows may pass the filters.
//!
//! The filters still run on those rows, so an answer may name too many, but never too few.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType as ArrowType, TimeUnit};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{
    BinaryExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, Literal, NotExpr,
};
use itertools::Itertools;
use object_store::ObjectStoreExt;
use roaring::RoaringBitmap;

use crate::datafile::file_index::{FileIndex, IndexKey, is_index_file};
use crate::exec::{ScanGroup, reads_only};
use crate::format::manifest::DataFileMeta;
use crate::format::options::is_indexed;
use crate::format::paths::child;
use crate::format::schema::TableSchema;
use crate::format::types::{DataField, TypeKind};
use crate::table::Table;
use crate::table::storage::concurrently;

type Filter = Arc<dyn PhysicalExpr>;

/// What the indexes of one group say.
pub struct Candidates {
    pub rows: RoaringBitmap,
    /// Whether the filters on keys alone leave no row.
    pub fails_on_keys: bool,
}

/// A condition that an index can answer.
enum Probe {
    All(Vec<Probe>),
    Any(Vec<Probe>),
    /// `None` stands for NULL.
    Among(DataField, Vec<Option<IndexKey<'static>>>),
    Outside(DataField, Vec<Option<IndexKey<'static>>>),
}

/// By the index of each group whose files can tell.
pub async fn candidates(
    table: &Table,
    mut indexed: Vec<&ScanGroup>,
    filters: &[Filter],
) -> Result<HashMap<u32, Candidates>> {
    indexed.retain(|group| group.files.files().any(|file| has_index(file)));
    if indexed.is_empty() || filters.is_empty() || !table.config().indexes.are_read {
        return Ok(HashMap::new());
    }
    let schema = table.schema();
    let probe = |keys_only: bool| {
        let filters =
            filters.iter().filter(|it| !keys_only || reads_only(it, &schema.primary_keys));
        Probe::All(filters.filter_map(|filter| Probe::of(filter, schema)).collect())
    };
    let (on_rows, on_keys) = (&probe(false), &probe(true));
    let mut asking = Vec::new();
    for group in indexed {
        asking.push(async move {
            let indexes = GroupIndexes::load(table, group, on_rows).await?;
            let fails_on_keys = indexes.rows(on_keys)?.is_some_and(|rows| rows.is_empty());
            Ok(indexes.rows(on_rows)?.map(|rows| (group.index, Candidates { rows, fails_on_keys })))
        });
    }
    Ok(concurrently(asking).await?.into_iter().flatten().collect())
}

fn has_index(file: &DataFileMeta) -> bool {
    file.embedded_index.is_some() || file.extra_files.iter().any(|name| is_index_file(name))
}

impl Probe {
    fn of(filter: &Filter, schema: &TableSchema) -> Option<Self> {
        let among = |column: &Filter, values: &[Filter], is_negated| {
            let values =
                values.iter().map(|value| Some(value.downcast_ref::<Literal>()?.value().clone()));
            Self::among(column, values.collect::<Option<_>>()?, is_negated, schema)
        };
        if let Some(binary) = filter.downcast_ref::<BinaryExpr>() {
            let (left, right) = (binary.left(), binary.right());
            let sides = || [left, right].into_iter().map(|side| Self::of(side, schema));
            match binary.op() {
                Operator::And => Some(Self::All(sides().flatten().collect())),
                Operator::Or => sides().collect::<Option<_>>().map(Self::Any),
                op @ (Operator::Eq | Operator::NotEq) => {
                    among(left, std::slice::from_ref(right), *op == Operator::NotEq)
                }
                _ => None,
            }
        } else if let Some(list) = filter.downcast_ref::<InListExpr>() {
            among(list.expr(), list.list(), list.negated())
        } else if let Some(is_null) = filter.downcast_ref::<IsNullExpr>() {
            Some(Self::Among(field_of(is_null.arg(), schema)?.clone(), vec![None]))
        } else if let Some(is_not_null) = filter.downcast_ref::<IsNotNullExpr>() {
            Some(Self::Outside(field_of(is_not_null.arg(), schema)?.clone(), vec![None]))
        } else if let Some(not) = filter.downcast_ref::<NotExpr>() {
            Self::among(not.arg(), vec![false.into()], false, schema)
        } else {
            Self::among(filter, vec![true.into()], false, schema)
        }
    }

    fn among(
        column: &Filter,
        values: Vec<ScalarValue>,
        is_negated: bool,
        schema: &TableSchema,
    ) -> Option<Self> {
        let field = field_of(column, schema)?.clone();
        let kind = field.data_type.to_arrow();
        // Equal floats can have different keys, and different nanoseconds the same.
        let shares_keys = matches!(kind, ArrowType::Timestamp(TimeUnit::Nanosecond, _));
        if kind.is_floating()
            || is_negated && shares_keys
            || values.iter().any(|it| it.data_type() != kind)
        {
            return None;
        }
        let mut keys: Vec<_> = values.iter().map(IndexKey::of).try_collect().ok()?;
        keys.retain(Option::is_some);
        keys.extend(is_negated.then_some(None));
        Some(if is_negated { Self::Outside(field, keys) } else { Self::Among(field, keys) })
    }

    fn reads(&self, is_wanted: &impl Fn(&DataField) -> bool) -> bool {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().any(|part| part.reads(is_wanted)),
            Self::Among(field, _) | Self::Outside(field, _) => is_wanted(field),
        }
    }
}

fn field_of<'a>(column: &Filter, schema: &'a TableSchema) -> Option<&'a DataField> {
    let field = schema.field(column.downcast_ref::<Column>()?.name())?;
    let kind = field.data_type.to_arrow();
    (!kind.is_nested() && !kind.is_decimal()).then_some(field)
}

/// The indexes of those members of a group that a probe may ask, each with its name for errors.
struct GroupIndexes<'a> {
    group: &'a ScanGroup,
    members: HashMap<usize, (FileIndex, String)>,
}

impl<'a> GroupIndexes<'a> {
    async fn load(table: &Table, group: &'a ScanGroup, probe: &Probe) -> Result<Self> {
        let mut members = HashMap::new();
        for (position, (meta, member)) in group.files.files().zip(&group.members).enumerate() {
            let file = &member.file;
            // An index file is fetched only for a column that has or had an index.
            let may_be_indexed = |field: &DataField| {
                let named =
                    [table.schema(), &file.schema].map(|schema| is_indexed(schema, field.id));
                group.provider(field.id) == Some(position) && named.contains(&true)
            };
            let name = meta.extra_files.iter().find(|name| is_index_file(name));
            let (index, label) = match (&meta.embedded_index, name) {
                _ if !probe.reads(&may_be_indexed) => continue,
                (Some(content), _) => (
                    FileIndex::embedded(content.clone().into()),
                    format!("the index of {}", file.path),
                ),
                (None, Some(name)) => {
                    let path = child(&file.path.parent().unwrap_or_default(), name)?;
                    let store = file.place.store.as_ref().map_or(table.store(), |(store, _)| store);
                    let read =
                        async { FileIndex::of_file(name, store.get(&path).await?.bytes().await?) };
                    (read.await, format!("the index file {path}"))
                }
                (None, None) => continue,
            };
            members.insert(position, (named(index, &label)?, label));
        }
        Ok(Self { group, members })
    }

    /// `None` if any row may pass.
    fn rows(&self, probe: &Probe) -> Result<Option<RoaringBitmap>> {
        let each =
            |parts: &[Probe]| parts.iter().map(|part| self.rows(part)).collect::<Result<Vec<_>>>();
        let (field, keys) = match probe {
            Probe::All(parts) => {
                return Ok(each(parts)?.into_iter().flatten().reduce(|a, b| a & b));
            }
            Probe::Any(parts) => {
                return Ok(each(parts)?.into_iter().reduce(|a, b| Some(a? | b?)).flatten());
            }
            Probe::Among(field, keys) | Probe::Outside(field, keys) => (field, keys),
        };
        let Some((position, stored)) = self.stored(field) else { return Ok(None) };
        let Some((index, label)) = self.members.get(&position) else { return Ok(None) };
        let count = self.group.members[position].file.rows;
        let rows = match probe {
            Probe::Among(..) => index.rows_with(stored, keys, count),
            _ => index.exact_rows_with(stored, keys, count).map(|rows| {
                let mut all = RoaringBitmap::new();
                all.insert_range(0..count as u32);
                Some(all - rows?)
            }),
        };
        named(rows, label)
    }

    /// The member that holds a column, and the column as it was then, if its keys are still the
    /// same.
    fn stored(&self, field: &DataField) -> Option<(usize, &DataField)> {
        let position = self.group.provider(field.id)?;
        let file = &self.group.members[position].file;
        let stored = file.schema.field_by_id(field.id)?;
        let (then, now) = (&stored.data_type.kind, &field.data_type.kind);
        let is_alike = match (then, now) {
            // ORC loses the spaces that end such a value.
            (TypeKind::Char(_), _) if !file.is_parquet() => false,
            (TypeKind::VarChar(then), TypeKind::VarChar(now)) => then <= now,
            _ => then == now || then.is_integer() && now.is_integer(),
        };
        is_alike.then_some((position, stored))
    }
}

fn named<T>(result: Result<T>, label: &str) -> Result<T> {
    result.map_err(|error| {
        exec_datafusion_err!(
            "cannot read {label}: {}. Or call sys.rewrite_file_index, which makes it again",
            error.message()
        )
    })
}
