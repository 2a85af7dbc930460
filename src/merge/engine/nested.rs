//! Functions over arrays and maps. A state is a list of positions among the elements of all inputs,
//! so that the elements are copied once, at the end.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, UInt64Array,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use indexmap::IndexMap;

use super::order::RowOrder;
use super::reduce::{FoldInput, Reducer};
use crate::format::options::{Aggregate, NestedNullKeys};

type Elements = Vec<usize>;

pub(super) fn collect(input: &FoldInput, distinct: bool) -> Result<ArrayRef> {
    let lists = Lists::of(&input.values)?;
    let needs_equality = distinct || input.steps.has_retraction();
    let classes = if needs_equality {
        equality_classes(std::slice::from_ref(&lists.elements))?
    } else {
        vec![]
    };
    lists.gather(&input.reduce(&CollectFold { lists: &lists, classes, distinct })?)
}

pub(super) fn merge_map(input: &FoldInput) -> Result<ArrayRef> {
    let lists = Lists::of(&input.values)?;
    let keys = equality_classes(&lists.fields(&[0])?)?;
    lists.gather(&input.reduce(&MergeMap { lists: &lists, keys, times: None })?)
}

pub(super) fn merge_map_with_keytime(
    input: &FoldInput,
    time_field: Option<usize>,
) -> Result<ArrayRef> {
    let lists = Lists::of(&input.values)?;
    let keys = equality_classes(&lists.fields(&[0])?)?;
    let rows = lists.fields(&[1])?.remove(0);
    let fields = as_rows(&rows)?.columns();
    let Some(time) = time_field.map_or(fields.last(), |position| fields.get(position)).cloned()
    else {
        return exec_err!("its 'ts-field' is not a field of the map's values");
    };
    let times = KeyTimes { order: RowOrder::new(std::slice::from_ref(&time), false)?, rows, time };
    lists.gather(&input.reduce(&MergeMap { lists: &lists, keys, times: Some(times) })?)
}

pub(super) fn nested_update(input: &FoldInput, aggregate: &Aggregate) -> Result<ArrayRef> {
    let lists = Lists::of(&input.values)?;
    let reducer = NestedUpdate {
        keys: NestedKeys::new(&lists, aggregate)?,
        sequence: RowOrder::new(&lists.fields(&aggregate.nested_sequence)?, false)?,
        limit: aggregate.count_limit.unwrap_or(usize::MAX),
    };
    lists.gather(&input.reduce(&reducer)?)
}

pub(super) fn nested_partial_update(input: &FoldInput, aggregate: &Aggregate) -> Result<ArrayRef> {
    let lists = Lists::of(&input.values)?;
    let rows = as_rows(&lists.elements)?;
    let results =
        input.reduce(&NestedPartialUpdate { keys: NestedKeys::new(&lists, aggregate)?, rows })?;
    let columns = rows.columns().iter().enumerate().map(|(field, column)| {
        let sources = results.iter().flatten().flatten().map(|row| row.field_sources[field] as u64);
        take(column, &UInt64Array::from_iter_values(sources), None)
    });
    let rows =
        StructArray::try_new(rows.fields().clone(), columns.collect::<Result<_, _>>()?, None)?;
    lists.assemble(&results, Arc::new(rows))
}

/// An array of lists or maps, seen as ranges of elements.
struct Lists {
    data_type: DataType,
    offsets: OffsetBuffer<i32>,
    elements: ArrayRef,
}

impl Lists {
    fn of(array: &ArrayRef) -> Result<Lists> {
        let (offsets, elements): (_, ArrayRef) = match array.data_type() {
            DataType::List(_) => {
                (array.as_list().offsets(), array.as_list::<i32>().values().clone())
            }
            DataType::Map(..) => {
                (array.as_map().offsets(), Arc::new(array.as_map().entries().clone()))
            }
            other => return exec_err!("it needs an ARRAY or a MAP, not {other}"),
        };
        Ok(Lists { data_type: array.data_type().clone(), offsets: offsets.clone(), elements })
    }

    fn range(&self, list: usize) -> Range<usize> {
        self.offsets[list] as usize..self.offsets[list + 1] as usize
    }

    /// Fields of the elements, which are rows or map entries.
    fn fields(&self, positions: &[usize]) -> Result<Vec<ArrayRef>> {
        let columns = as_rows(&self.elements)?.columns();
        let field = |&position: &usize| columns.get(position).cloned();
        let fields = positions.iter().map(field).collect::<Option<_>>();
        fields
            .ok_or_else(|| exec_datafusion_err!("its options name a field that the elements lack"))
    }

    fn gather(&self, results: &[Option<Elements>]) -> Result<ArrayRef> {
        let positions = results.iter().flatten().flatten().map(|&position| position as u64);
        self.assemble(
            results,
            take(&self.elements, &UInt64Array::from_iter_values(positions), None)?,
        )
    }

    fn assemble<T>(&self, results: &[Option<Vec<T>>], elements: ArrayRef) -> Result<ArrayRef> {
        let offsets = OffsetBuffer::from_lengths(
            results.iter().map(|list| list.as_ref().map_or(0, Vec::len)),
        );
        let nulls = Some(NullBuffer::from_iter(results.iter().map(Option::is_some)));
        Ok(match &self.data_type {
            DataType::Map(field, sorted) => Arc::new(MapArray::try_new(
                field.clone(),
                offsets,
                as_rows(&elements)?.clone(),
                nulls,
                *sorted,
            )?),
            DataType::List(field) => {
                Arc::new(ListArray::try_new(field.clone(), offsets, elements, nulls)?)
            }
            other => return exec_err!("it needs an ARRAY or a MAP, not {other}"),
        })
    }
}

fn as_rows(array: &ArrayRef) -> Result<&StructArray> {
    array
        .as_struct_opt()
        .ok_or_else(|| exec_datafusion_err!("it needs ROW elements, not {}", array.data_type()))
}

/// Numbers the rows of `columns` so that equal rows, and only those, share a number.
fn equality_classes(columns: &[ArrayRef]) -> Result<Vec<usize>> {
    let order = RowOrder::new(columns, false)?;
    let mut sorted: Vec<_> = (0..columns.first().map_or(0, |column| column.len())).collect();
    sorted.sort_unstable_by(|&left, &right| order.compare(left, right));
    let mut classes = vec![0; sorted.len()];
    for (class, rows) in
        sorted.chunk_by(|&left, &right| order.compare(left, right).is_eq()).enumerate()
    {
        rows.iter().for_each(|&row| classes[row] = class);
    }
    Ok(classes)
}

/// Drops from `state` each element whose class is that of a retracted element.
fn without(state: Option<Elements>, retracted: &[usize], classes: &[usize]) -> Option<Elements> {
    let retracted: HashSet<_> = retracted.iter().map(|&element| classes[element]).collect();
    state.map(|state| {
        state.into_iter().filter(|&element| !retracted.contains(&classes[element])).collect()
    })
}

struct CollectFold<'a> {
    lists: &'a Lists,
    classes: Vec<usize>,
    distinct: bool,
}

impl Reducer for CollectFold<'_> {
    type State = Elements;
    const ORDERED: bool = false;

    fn load(&self, step: usize) -> Result<Elements> {
        Ok(self.lists.range(step).collect())
    }

    fn add(&self, state: Option<Elements>, input: Elements) -> Result<Option<Elements>> {
        let mut all = state.unwrap_or_default();
        all.extend(input);
        if self.distinct {
            let mut seen = HashSet::new();
            all.retain(|&element| seen.insert(self.classes[element]));
        }
        Ok(Some(all))
    }

    fn retract(&self, mut state: Option<Elements>, input: Elements) -> Result<Option<Elements>> {
        let mut owed = HashMap::<usize, usize>::new();
        input.iter().for_each(|&element| *owed.entry(self.classes[element]).or_default() += 1);
        if let Some(state) = &mut state {
            state.retain(|&element| {
                let count = owed.get_mut(&self.classes[element]).filter(|count| **count > 0);
                count.map(|count| *count -= 1).is_none()
            });
        }
        Ok(state)
    }
}

struct MergeMap<'a> {
    lists: &'a Lists,
    keys: Vec<usize>,
    times: Option<KeyTimes>,
}

/// The values of a map of rows, and the field that dates them.
struct KeyTimes {
    rows: ArrayRef,
    time: ArrayRef,
    order: RowOrder,
}

impl KeyTimes {
    fn replaces(&self, entry: usize, held: Option<usize>) -> bool {
        let is_older = |held| self.rows.is_null(held) || self.order.compare(entry, held).is_gt();
        self.time.is_valid(entry) && held.is_none_or(is_older)
    }
}

impl Reducer for MergeMap<'_> {
    type State = Elements;

    fn load(&self, step: usize) -> Result<Elements> {
        Ok(self.lists.range(step).collect())
    }

    fn add(&self, state: Option<Elements>, input: Elements) -> Result<Option<Elements>> {
        let Some(state) = state else { return Ok(Some(input)) };
        let mut map: IndexMap<_, _> =
            state.into_iter().map(|entry| (self.keys[entry], entry)).collect();
        for entry in input {
            let key = self.keys[entry];
            match &self.times {
                Some(times) if times.rows.is_null(entry) => _ = map.shift_remove(&key),
                Some(times) if !times.replaces(entry, map.get(&key).copied()) => {}
                _ => _ = map.insert(key, entry),
            }
        }
        Ok(Some(map.into_values().collect()))
    }

    fn retract(&self, state: Option<Elements>, input: Elements) -> Result<Option<Elements>> {
        Ok(without(state, &input, &self.keys))
    }
}

/// Identifies the rows of nested tables: by `nested-key`, or else by all their fields.
struct NestedKeys<'a> {
    lists: &'a Lists,
    columns: Vec<ArrayRef>,
    classes: Vec<usize>,
    null_keys: NestedNullKeys,
}

impl<'a> NestedKeys<'a> {
    fn new(lists: &'a Lists, aggregate: &Aggregate) -> Result<Self> {
        let columns = lists.fields(&aggregate.nested_key)?;
        let identity =
            if columns.is_empty() { std::slice::from_ref(&lists.elements) } else { &columns };
        Ok(NestedKeys {
            lists,
            classes: equality_classes(identity)?,
            columns,
            null_keys: aggregate.nested_null_keys,
        })
    }

    /// Leaves out NULL rows, and treats NULL keys as the options say.
    fn usable(&self, rows: impl IntoIterator<Item = usize>) -> Result<Elements> {
        let mut usable = vec![];
        for row in rows.into_iter().filter(|&row| self.lists.elements.is_valid(row)) {
            match (self.columns.iter().any(|column| column.is_null(row)), self.null_keys) {
                (false, _) | (true, NestedNullKeys::Merge) => usable.push(row),
                (true, NestedNullKeys::Ignore) => {}
                (true, NestedNullKeys::Error) => {
                    return exec_err!(
                        "a nested key holds NULL, and 'nested-key-null-strategy' is 'error'"
                    );
                }
            }
        }
        Ok(usable)
    }
}

struct NestedUpdate<'a> {
    keys: NestedKeys<'a>,
    sequence: RowOrder,
    limit: usize,
}

impl Reducer for NestedUpdate<'_> {
    type State = Elements;

    fn load(&self, step: usize) -> Result<Elements> {
        Ok(self.keys.lists.range(step).collect())
    }

    fn add(&self, state: Option<Elements>, input: Elements) -> Result<Option<Elements>> {
        let (mut rows, input) =
            (self.keys.usable(state.unwrap_or_default())?, self.keys.usable(input)?);
        if self.keys.columns.is_empty() {
            rows.extend(input.into_iter().take(self.limit.saturating_sub(rows.len())));
            return Ok(Some(rows));
        }
        let mut table = IndexMap::new();
        for (position, &row) in rows.iter().chain(&input).enumerate() {
            let wanted = match table.get(&self.keys.classes[row]) {
                Some(&held) => self.sequence.compare(row, held).is_ge(),
                None => position < rows.len() || table.len() < self.limit,
            };
            if wanted {
                table.insert(self.keys.classes[row], row);
            }
        }
        Ok(Some(table.into_values().collect()))
    }

    fn retract(&self, state: Option<Elements>, input: Elements) -> Result<Option<Elements>> {
        let state = state.map(|state| self.keys.usable(state)).transpose()?;
        Ok(without(state, &self.keys.usable(input)?, &self.keys.classes))
    }
}

struct NestedPartialUpdate<'a> {
    keys: NestedKeys<'a>,
    rows: &'a StructArray,
}

/// A nested row whose fields come from several input rows.
struct PatchedRow {
    /// An input row that has this row's key.
    origin: usize,
    field_sources: Vec<usize>,
}

impl Reducer for NestedPartialUpdate<'_> {
    type State = Vec<PatchedRow>;

    fn load(&self, step: usize) -> Result<Vec<PatchedRow>> {
        let rows = self.keys.usable(self.keys.lists.range(step))?.into_iter();
        Ok(rows
            .map(|origin| PatchedRow {
                origin,
                field_sources: vec![origin; self.rows.num_columns()],
            })
            .collect())
    }

    fn add(
        &self,
        state: Option<Vec<PatchedRow>>,
        input: Vec<PatchedRow>,
    ) -> Result<Option<Vec<PatchedRow>>> {
        let mut table = IndexMap::<usize, PatchedRow>::new();
        for row in state.into_iter().flatten().chain(input) {
            let key = self.keys.classes[row.origin];
            let Some(held) = table.get_mut(&key) else {
                table.insert(key, row);
                continue;
            };
            for (field, source) in row.field_sources.into_iter().enumerate() {
                if self.rows.column(field).is_valid(source) {
                    held.field_sources[field] = source;
                }
            }
        }
        Ok(Some(table.into_values().collect()))
    }
}
