//! Goes through a chunk's rows and cascades in the log's order, as the source did.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, new_null_array};
use datafusion::arrow::compute::interleave;
use datafusion::common::{HashMap, Result, ScalarValue};
use itertools::Itertools;

use crate::source::change::{Cascade, Changes, ColumnValues, Part};
use crate::source::foreign_keys::{Collation, ForeignKeys, ReferentialAction};
use crate::source::{Op, SourceColumn, SourceSchema};
use crate::sync::convert::convert;
use crate::sync::evolve::to_field;

pub type KeyValues = Vec<ScalarValue>;

/// The child table of a replay, and the foreign keys that involve it. Columns are given by index.
pub struct Children<'a> {
    pub schema: &'a Arc<SourceSchema>,
    keys: &'a Arc<ForeignKeys>,
    /// The table's own foreign keys, each with its columns.
    pub own: BTreeMap<usize, Vec<usize>>,
    /// The foreign keys that refer to the table, each with the referenced columns.
    referring: BTreeMap<usize, Vec<usize>>,
    /// The columns that tell the table's rows apart.
    identity: Vec<usize>,
}

/// A parent's delete or key change, in the types of the child's columns.
#[derive(Clone)]
pub struct Trigger {
    key: usize,
    old: KeyValues,
    /// `None` for a delete.
    new: Option<KeyValues>,
    moment: ChangeStamp,
}

/// A change's order in its chunk, its transaction, and its time.
#[derive(Clone, Copy)]
struct ChangeStamp {
    serial: u32,
    transaction: u32,
    time: i64,
}

/// The rows that a replay knows. The logged rows are numbered first, and the stored ones follow.
pub struct Pool<'a> {
    pub logged: &'a Changes,
    /// For each logged row, whether a cascade may reach it. The others need not be indexed.
    pub may_refer: BooleanArray,
    pub stored: Vec<ColumnValues>,
}

impl Pool<'_> {
    fn value(&self, place: usize, row: usize) -> Result<ScalarValue> {
        match row.checked_sub(self.logged.ops.len()) {
            Some(row) => ScalarValue::try_from_array(&self.stored[place].values, row),
            None => ScalarValue::try_from_array(&self.logged.columns[place].values, row),
        }
    }
}

/// A row of the pool, and what cascades have since made of it.
#[derive(Clone)]
struct PoolRow {
    row: usize,
    changed: BTreeMap<usize, ScalarValue>,
}

/// The parent that a row's foreign key refers to.
pub enum KeyMatch {
    To(KeyValues),
    Null,
    /// The key has text that only the source can compare under its collation.
    Incomparable,
}

impl ChangeStamp {
    fn of(changes: &Changes, row: usize) -> Self {
        Self {
            serial: changes.serials[row],
            transaction: changes.transactions[row],
            time: changes.times[row],
        }
    }
}

impl<'a> Children<'a> {
    pub fn new(
        schema: &'a Arc<SourceSchema>,
        keys: &'a Arc<ForeignKeys>,
        involved: &BTreeSet<usize>,
    ) -> Self {
        let places = |names: &[String]| {
            names.iter().filter_map(|name| schema.position_of(name)).collect_vec()
        };
        let own = involved.iter().filter(|key| keys[**key].table == schema.name);
        let referring = involved.iter().filter(|key| keys[**key].parent == schema.name);
        Self {
            own: own.map(|key| (*key, places(&keys[*key].columns))).collect(),
            referring: referring.map(|key| (*key, places(&keys[*key].referenced))).collect(),
            identity: if schema.key().is_empty() {
                (0..schema.columns.len()).collect()
            } else {
                places(schema.key())
            },
            schema,
            keys,
        }
    }

    pub fn no_rows(&self) -> Changes {
        let empty = |column: &SourceColumn| new_null_array(&column.data_type.to_arrow(), 0).into();
        let columns = self.schema.columns.iter().map(empty).collect();
        Changes { columns, ..Changes::empty(Arc::clone(self.schema), 0) }
    }

    pub fn collations(&self, key: usize) -> &[Collation] {
        &self.keys[key].collations
    }

    /// The deletes and key changes of the cascades' parents, in the log's order.
    pub fn triggers(&self, cascades: &[Cascade]) -> Result<Vec<Trigger>> {
        let mut triggers = Vec::new();
        for Cascade { key, parents, .. } in cascades {
            let columns = parents.columns.iter().zip(&parents.schema.columns).zip(&self.own[key]);
            let columns = columns.map(|((column, parent), place)| {
                let field = to_field(&self.schema.columns[*place]);
                Ok(convert(column.clone(), &parent.data_type.kind, &field, None)?.values)
            });
            let columns: Vec<ArrayRef> = columns.collect::<Result<_>>()?;
            let values = |row| {
                columns.iter().map(|column| ScalarValue::try_from_array(column, row)).try_collect()
            };
            for (row, op) in parents.ops.iter().enumerate().filter(|(_, op)| !op.is_new()) {
                let new = op.is_before().then(|| values(row + 1)).transpose()?;
                triggers.push(Trigger {
                    key: *key,
                    old: values(row)?,
                    new,
                    moment: ChangeStamp::of(parents, row),
                });
            }
        }
        triggers.sort_by_key(|trigger| trigger.moment.serial);
        Ok(triggers)
    }

    /// Normalizes a key, so that values which are equal under the source's collation are equal
    /// here.
    pub fn reference(&self, key: usize, mut values: KeyValues) -> KeyMatch {
        if values.iter().any(ScalarValue::is_null) {
            return KeyMatch::Null;
        }
        for (value, collation) in values.iter_mut().zip(self.collations(key)) {
            let ScalarValue::Utf8View(Some(text)) = value else { continue };
            match collation {
                Collation::Binary | Collation::Padded => {}
                Collation::Caseless { .. }
                    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) =>
                {
                    text.make_ascii_lowercase()
                }
                _ => return KeyMatch::Incomparable,
            }
            if matches!(collation, Collation::Padded | Collation::Caseless { is_padded: true }) {
                text.truncate(text.trim_end_matches(' ').len());
            }
        }
        KeyMatch::To(values)
    }
}

/// The result of replaying one table's logged rows together with its cascades.
pub struct CascadeReplay {
    /// The logged rows, and among them those that the cascades changed.
    rows: Vec<(PoolRow, Op, ChangeStamp)>,
    /// The triggers that this table's changes set off in other tables.
    below: Vec<Trigger>,
    /// For each of the table's foreign keys, the parents whose children were looked for.
    pub sought: BTreeMap<usize, HashSet<KeyValues>>,
}

/// The rows that the table holds at a moment, as far as they are in the pool.
struct CascadeState<'a> {
    children: &'a Children<'a>,
    pool: &'a Pool<'a>,
    /// `None` once a version is replaced or deleted.
    versions: Vec<Option<PoolRow>>,
    by_identity: HashMap<KeyValues, Vec<usize>>,
    by_parent: HashMap<(usize, KeyValues), Vec<usize>>,
    is_incomparable: bool,
    replay: CascadeReplay,
}

impl CascadeReplay {
    /// `None` if a value cannot be compared.
    pub fn run(children: &Children, triggers: &[Trigger], pool: &Pool) -> Result<Option<Self>> {
        let (logged, count) = (pool.logged, pool.logged.ops.len());
        let stored = pool.stored.first().map_or(0, |column| column.values.len());
        let rows = Vec::with_capacity(count + stored);
        let replay = Self { rows, below: Vec::new(), sought: BTreeMap::new() };
        let (versions, by_identity, by_parent) = Default::default();
        let mut state = CascadeState {
            children,
            pool,
            versions,
            by_identity,
            by_parent,
            is_incomparable: false,
            replay,
        };
        let mut triggers = triggers.iter().peekable();
        let as_it_is = |row| PoolRow { row, changed: BTreeMap::new() };
        (count..count + stored).try_for_each(|row| state.add(as_it_is(row)))?;
        for (row, may_refer) in pool.may_refer.iter().enumerate() {
            let (op, moment) = (logged.ops[row], ChangeStamp::of(logged, row));
            while let Some(trigger) =
                triggers.next_if(|trigger| trigger.moment.serial < moment.serial)
            {
                state.fire(trigger.clone())?;
            }
            match (op.is_new(), may_refer) {
                (true, Some(true)) => state.add(as_it_is(row))?,
                (true, _) => state.displace(&as_it_is(row))?,
                (false, _) => state.remove(&as_it_is(row))?,
            }
            state.replay.rows.push((as_it_is(row), op, moment));
        }
        triggers.try_for_each(|trigger| state.fire(trigger.clone()))?;
        Ok((!state.is_incomparable).then_some(state.replay))
    }

    pub fn rows(&self, children: &Children, pool: &Pool) -> Result<Changes> {
        let places = self.rows.iter().map(|(version, ..)| version.row).collect_vec();
        let changed_columns: BTreeSet<_> =
            self.rows.iter().flat_map(|(version, ..)| version.changed.keys()).collect();
        let mut changes = changes_at(
            Arc::clone(children.schema),
            pool.logged.since,
            self.rows.iter().map(|(_, op, moment)| (*op, *moment)),
        );
        for (index, (logged, stored)) in pool.logged.columns.iter().zip(&pool.stored).enumerate() {
            let mut column =
                ColumnValues::concat(vec![logged.clone(), stored.clone()])?.pick(&places)?;
            if changed_columns.contains(&index) {
                let changed =
                    self.rows.iter().map(|(version, ..)| version.changed.get(&index)).collect_vec();
                let (values, mut next) =
                    (ScalarValue::iter_to_array(changed.iter().flatten().copied().cloned())?, 0..);
                let picks = changed.iter().enumerate().map(|(row, value)| {
                    value.and_then(|_| Some((1, next.next()?))).unwrap_or((0, row))
                });
                column.values = interleave(&[&column.values, &values], &picks.collect_vec())?;
            }
            changes.columns.push(column);
        }
        Ok(changes)
    }

    /// A cascade for each involved foreign key of another table, even if it has no rows.
    pub fn cascades_below(&self, children: &Children) -> Result<Vec<Part>> {
        let others = children.referring.iter().filter(|(key, _)| !children.own.contains_key(key));
        let cascade = |(key, places): (&usize, &Vec<usize>)| {
            let images = self.below.iter().filter(|trigger| trigger.key == *key).flat_map(
                |Trigger { old, new, moment, .. }| match new {
                    None => vec![(Op::Delete, *moment, old)],
                    Some(new) => vec![(Op::Before, *moment, old), (Op::After, *moment, new)],
                },
            );
            let images = images.collect_vec();
            let described = places.iter().map(|at| children.schema.columns[*at].clone()).collect();
            let name = children.schema.name.clone();
            let schema = Arc::new(SourceSchema::new(name, described, Vec::new()));
            let moments = images.iter().map(|(op, moment, _)| (*op, *moment));
            let mut parents = changes_at(Arc::clone(&schema), 0, moments);
            for (index, column) in schema.columns.iter().enumerate() {
                parents.columns.push(ColumnValues::from(match images.is_empty() {
                    true => new_null_array(&column.data_type.to_arrow(), 0),
                    false => ScalarValue::iter_to_array(
                        images.iter().map(|(.., values)| values[index].clone()),
                    )?,
                }));
            }
            Ok(Part::Cascade(Cascade { keys: Arc::clone(children.keys), key: *key, parents }))
        };
        others.map(cascade).collect()
    }
}

fn changes_at(
    schema: Arc<SourceSchema>,
    since: u32,
    rows: impl Iterator<Item = (Op, ChangeStamp)>,
) -> Changes {
    let mut changes = Changes::empty(schema, since);
    for (op, moment) in rows {
        changes.since = changes.since.min(moment.transaction);
        changes.ops.push(op);
        changes.transactions.push(moment.transaction);
        changes.times.push(moment.time);
        changes.serials.push(moment.serial);
    }
    changes
}

impl CascadeState<'_> {
    fn values(&self, version: &PoolRow, places: &[usize]) -> Result<KeyValues> {
        let value = |place: &usize| match version.changed.get(place) {
            Some(value) => Ok(value.clone()),
            None => self.pool.value(*place, version.row),
        };
        places.iter().map(value).collect()
    }

    /// Removes the row with the same key, since a stage may already have a row that the log
    /// inserts.
    fn displace(&mut self, version: &PoolRow) -> Result<()> {
        if self.children.schema.key().is_empty() { Ok(()) } else { self.remove(version) }
    }

    fn add(&mut self, version: PoolRow) -> Result<()> {
        self.displace(&version)?;
        let number = self.versions.len();
        self.by_identity
            .entry(self.values(&version, &self.children.identity)?)
            .or_default()
            .push(number);
        for (key, places) in &self.children.own {
            match self.children.reference(*key, self.values(&version, places)?) {
                KeyMatch::To(parent) => {
                    self.by_parent.entry((*key, parent)).or_default().push(number)
                }
                KeyMatch::Null => {}
                KeyMatch::Incomparable => self.is_incomparable = true,
            }
        }
        self.versions.push(Some(version));
        Ok(())
    }

    /// Takes out one row that is the same as this one.
    fn remove(&mut self, version: &PoolRow) -> Result<()> {
        if self.by_identity.is_empty() {
            return Ok(());
        }
        let identity = self.values(version, &self.children.identity)?;
        let Some(same) = self.by_identity.get_mut(&identity) else { return Ok(()) };
        std::iter::from_fn(|| same.pop()).find_map(|number| self.versions[number].take());
        Ok(())
    }

    fn fire(&mut self, first: Trigger) -> Result<()> {
        let mut triggers = vec![first];
        while let Some(trigger) = triggers.pop() {
            let Some(places) = self.children.own.get(&trigger.key) else {
                self.replay.below.push(trigger);
                continue;
            };
            let parent = match self.children.reference(trigger.key, trigger.old.clone()) {
                KeyMatch::To(parent) => parent,
                reference => {
                    self.is_incomparable |= matches!(reference, KeyMatch::Incomparable);
                    continue;
                }
            };
            self.replay.sought.entry(trigger.key).or_default().insert(parent.clone());
            for number in self.by_parent.remove(&(trigger.key, parent)).unwrap_or_default() {
                if let Some(child) = self.versions[number].take() {
                    triggers.extend(self.act(&trigger, places, child)?);
                }
            }
        }
        Ok(())
    }

    /// Applies a trigger to one child, and returns the triggers that the child's change sets off.
    fn act(&mut self, trigger: &Trigger, places: &[usize], old: PoolRow) -> Result<Vec<Trigger>> {
        let (keys, moment) = (self.children.keys, trigger.moment);
        let key = &keys[trigger.key];
        let action = if trigger.new.is_some() { key.on_update } else { key.on_delete };
        let null_of = |value: &ScalarValue| ScalarValue::try_from(value.data_type());
        let values = match action {
            Some(ReferentialAction::SetNull) => {
                Some(trigger.old.iter().map(null_of).try_collect()?)
            }
            _ => trigger.new.clone(),
        };
        let new = values.map(|values| {
            let changed = old.changed.clone().into_iter().chain(places.iter().copied().zip(values));
            PoolRow { row: old.row, changed: changed.collect() }
        });
        let mut further = Vec::new();
        for (key, referenced) in &self.children.referring {
            let before = self.values(&old, referenced)?;
            let after = new.as_ref().map(|new| self.values(new, referenced)).transpose()?;
            let acts = match &after {
                None => keys[*key].on_delete.is_some(),
                Some(after) => keys[*key].on_update.is_some() && *after != before,
            };
            further.extend(acts.then_some(Trigger { key: *key, old: before, new: after, moment }));
        }
        match new {
            None => self.replay.rows.push((old, Op::Delete, moment)),
            Some(new) => {
                self.replay
                    .rows
                    .extend([(old, Op::Before, moment), (new.clone(), Op::After, moment)]);
                self.add(new)?;
            }
        }
        Ok(further)
    }
}
