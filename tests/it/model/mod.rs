//! Random statements, compactions and ALTERs against a map that folds each row as it arrives.
//!
//! The runs are seeded. Set `PROPTEST_CASES` for a longer search.

mod branches;
mod statements;

use std::collections::BTreeMap;

use itertools::Itertools;
use proptest::collection::{btree_map, vec};
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::support::Lake;

type Cell = Option<i64>;
type Row = Vec<Cell>;

/// The most columns beside the key. The first three are never dropped.
const WIDTH: usize = 5;
/// The column that orders versions, under the engines that have one.
const SEQUENCE: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Engine {
    Deduplicate,
    SequenceField,
    FirstRow,
    PartialUpdate { removes: bool },
    SequenceGroup,
    Aggregation { removes: bool },
}

impl Engine {
    fn options(self) -> String {
        match self {
            Engine::Deduplicate => "'merge-engine' = 'deduplicate'".into(),
            Engine::SequenceField => "'sequence.field' = 'c'".into(),
            Engine::FirstRow => "'merge-engine' = 'first-row'".into(),
            Engine::PartialUpdate { removes } => {
                format!(
                    "'merge-engine' = 'partial-update', 'partial-update.remove-record-on-delete' = '{removes}'"
                )
            }
            Engine::SequenceGroup => {
                "'merge-engine' = 'partial-update', 'fields.c.sequence-group' = 'a'".into()
            }
            Engine::Aggregation { removes } => format!(
                "'merge-engine' = 'aggregation', 'aggregation.remove-record-on-delete' = '{removes}', \
                 'fields.a.aggregate-function' = 'sum', 'fields.b.aggregate-function' = 'max'"
            ),
        }
    }

    fn fold(self, old: &Row, new: &Row) -> Row {
        let mut row: Row = new.iter().zip(old).map(|(new, old)| new.or(*old)).collect();
        match self {
            Engine::FirstRow => return old.clone(),
            Engine::SequenceField if new[SEQUENCE] < old[SEQUENCE] => return old.clone(),
            Engine::SequenceField | Engine::Deduplicate => return new.clone(),
            Engine::PartialUpdate { .. } => {}
            Engine::SequenceGroup => {
                let newest = if new[SEQUENCE] < old[SEQUENCE] { old } else { new };
                (row[0], row[SEQUENCE]) = (newest[SEQUENCE].and(newest[0]), newest[SEQUENCE]);
            }
            Engine::Aggregation { .. } => {
                row[0] = old[0].into_iter().chain(new[0]).reduce(|sum, value| sum + value);
                row[1] = old[1].max(new[1]);
            }
        }
        row
    }
}

#[derive(Clone, Copy, Debug)]
enum Filter {
    All,
    KeysFrom(i64, i64),
    Above(usize, i64),
}

#[derive(Clone, Copy, Debug)]
enum Value {
    Constant(Cell),
    OneMoreThan(usize),
}

/// Columns are chosen by a number, which wraps around those that the table has at the time.
#[derive(Clone, Debug)]
enum Step {
    Insert(Vec<(i64, Row)>),
    Update(usize, Value, Filter),
    Delete(Filter),
    /// Deletes where the source has 0, else sets the column; inserts the keys that are missing.
    Merge(usize, BTreeMap<i64, Cell>),
    Compact,
    AddOrDropColumn,
    Rename(usize),
    Widen(usize),
    /// Only where the table is partitioned, as is the next.
    Overwrite(Vec<(i64, Row)>),
    Move(Cell, Filter),
}

/// A row's partition comes from its last cell, whether or not the table has that many columns.
fn partition_of(row: &Row) -> Cell {
    row[WIDTH - 1].map(|value| value % 3)
}

fn any_step(is_partitioned: bool) -> impl Strategy<Value = Step> {
    let (key, column, cell) = (|| 0..12_i64, || 0..WIDTH, || weighted(0.8, 0..5_i64));
    let filter = move || {
        prop_oneof![
            1 => Just(Filter::All),
            3 => (key(), 0..4_i64).prop_map(|(first, more)| Filter::KeysFrom(first, first + more)),
            2 => (column(), 0..4_i64).prop_map(|(column, bound)| Filter::Above(column, bound)),
        ]
    };
    let value =
        prop_oneof![cell().prop_map(Value::Constant), column().prop_map(Value::OneMoreThan)];
    let rows = move || vec((key(), vec(cell(), WIDTH)), 1..7);
    let step = prop_oneof![
        8 => rows().prop_map(Step::Insert),
        6 => (column(), value, filter()).prop_map(|(column, value, filter)| Step::Update(column, value, filter)),
        2 => filter().prop_map(Step::Delete),
        3 => (column(), btree_map(key(), cell(), 1..5)).prop_map(|(column, rows)| Step::Merge(column, rows)),
        1 => Just(Step::Compact),
        1 => Just(Step::AddOrDropColumn),
        1 => prop_oneof![column().prop_map(Step::Rename), column().prop_map(Step::Widen)],
    ];
    if !is_partitioned {
        return step.boxed();
    }
    prop_oneof![
        7 => step,
        1 => rows().prop_map(Step::Overwrite),
        1 => (weighted(0.8, 0..3_i64), filter()).prop_map(|(to, filter)| Step::Move(to, filter)),
    ]
    .boxed()
}

struct Model {
    engine: Engine,
    names: Vec<String>,
    rows: BTreeMap<i64, Row>,
    /// Each key's value of `p`, if the table has that partition column. It is not in the key.
    partitions: Option<BTreeMap<i64, Cell>>,
}

impl Model {
    /// Takes the step. Returns its SQL, and the row count that it must report, if any.
    fn apply(&mut self, step: &Step) -> (String, Option<usize>) {
        let width = self.names.len();
        match step {
            Step::Insert(rows) => (format!("INSERT INTO t VALUES {}", self.insert(rows)), None),
            Step::Overwrite(rows) => {
                let partitions = self.partitions.as_ref().unwrap();
                let named = rows.iter().map(|(_, row)| partition_of(row)).collect_vec();
                self.rows.retain(|key, _| !named.contains(&partitions[key]));
                (format!("INSERT OVERWRITE t VALUES {}", self.insert(rows)), None)
            }
            Step::Move(to, filter) => {
                let (condition, keys) = self.matching(*filter);
                self.partitions.as_mut().unwrap().extend(keys.iter().map(|key| (*key, *to)));
                (format!("UPDATE t SET p = {} {condition}", text(to)), Some(keys.len()))
            }
            Step::Update(column, value, filter) => self.update(column % width, *value, *filter),
            // Under `sequence.field` a delete hides older sequences until a compaction drops it.
            Step::Delete(filter) if self.engine != Engine::SequenceField => {
                let (condition, keys) = self.matching(*filter);
                self.rows.retain(|key, _| !keys.contains(key));
                (format!("DELETE FROM t {condition}"), Some(keys.len()))
            }
            Step::Merge(column, source) => self.merge(column % width, source),
            Step::Compact | Step::Delete(_) => ("CALL sys.compact('default.t')".into(), None),
            Step::AddOrDropColumn => (self.add_or_drop_column(), None),
            Step::Rename(column) => {
                let name = &mut self.names[column % width];
                let statement = format!("ALTER TABLE t RENAME {name} TO {name}x");
                name.push('x');
                (statement, None)
            }
            Step::Widen(column) => {
                (format!("ALTER TABLE t MODIFY {} BIGINT", self.names[column % width]), None)
            }
        }
    }

    fn insert(&mut self, rows: &[(i64, Row)]) -> String {
        let mut tuples = vec![];
        for (key, row) in rows {
            let partition = self.partitions.as_mut().map(|partitions| {
                if self.engine == Engine::Deduplicate || !self.rows.contains_key(key) {
                    partitions.insert(*key, partition_of(row));
                }
                partition_of(row)
            });
            let row = row[..self.names.len()].to_vec();
            tuples.push(format!("({key}, {})", partition.iter().chain(&row).map(text).join(", ")));
            let folded = self.rows.get(key).map_or(row.clone(), |old| self.engine.fold(old, &row));
            self.rows.insert(*key, folded);
        }
        tuples.join(", ")
    }

    fn update(&mut self, column: usize, value: Value, filter: Filter) -> (String, Option<usize>) {
        let (condition, keys) = self.matching(filter);
        let width = self.names.len();
        for (_, row) in self.rows.iter_mut().filter(|(key, _)| keys.contains(key)) {
            row[column] = match value {
                Value::Constant(cell) => cell,
                Value::OneMoreThan(other) => row[other % width].map(|value| value + 1),
            };
        }
        let value = match value {
            Value::Constant(cell) => text(&cell),
            Value::OneMoreThan(other) => format!("{} + 1", self.names[other % width]),
        };
        (format!("UPDATE t SET {} = {value} {condition}", self.names[column]), Some(keys.len()))
    }

    fn merge(&mut self, column: usize, source: &BTreeMap<i64, Cell>) -> (String, Option<usize>) {
        let deletes = self.engine != Engine::SequenceField;
        for (&key, &cell) in source {
            if deletes && cell == Some(0) && self.rows.remove(&key).is_some() {
                continue;
            }
            self.rows.entry(key).or_insert(vec![None; self.names.len()])[column] = cell;
            self.partitions.iter_mut().for_each(|all| _ = all.insert(key, cell.map(|v| v % 3)));
        }
        let rows = source
            .iter()
            .map(|(key, cell)| format!("({key}, CAST({} AS INT))", text(cell)))
            .join(", ");
        let delete = if deletes { "WHEN MATCHED AND s.v = 0 THEN DELETE" } else { "" };
        let name = &self.names[column];
        let (set, p, value) = match self.partitions {
            Some(_) => (", p = s.v % 3", ", p", ", s.v % 3"),
            None => ("", "", ""),
        };
        let statement = format!(
            "MERGE INTO t USING (VALUES {rows}) AS s(k, v) ON t.k = s.k {delete} \
             WHEN MATCHED THEN UPDATE SET {name} = s.v{set} \
             WHEN NOT MATCHED THEN INSERT (k, {name}{p}) VALUES (s.k, s.v{value})"
        );
        (statement, Some(source.len()))
    }

    fn add_or_drop_column(&mut self) -> String {
        if self.names.len() == WIDTH {
            self.rows.values_mut().for_each(|row| _ = row.remove(3));
            return format!("ALTER TABLE t DROP {}", self.names.remove(3));
        }
        let name = if self.names.iter().any(|name| name.starts_with('d')) { "e" } else { "d" };
        self.names.push(name.into());
        self.rows.values_mut().for_each(|row| row.push(None));
        format!("ALTER TABLE t ADD {name} INT")
    }

    fn matching(&self, filter: Filter) -> (String, Vec<i64>) {
        let width = self.names.len();
        let matches = |key: i64, row: &Row| match filter {
            Filter::All => true,
            Filter::KeysFrom(first, last) => (first..=last).contains(&key),
            Filter::Above(column, bound) => row[column % width] > Some(bound),
        };
        let condition = match filter {
            Filter::All => String::new(),
            Filter::KeysFrom(first, last) => format!("WHERE k BETWEEN {first} AND {last}"),
            Filter::Above(column, bound) => {
                format!("WHERE {} > {bound}", self.names[column % width])
            }
        };
        (
            condition,
            self.rows
                .iter()
                .filter(|(key, row)| matches(**key, row))
                .map(|(key, _)| *key)
                .collect(),
        )
    }

    fn lines(&self) -> Vec<String> {
        let line = |(key, row): (&i64, &Row)| {
            let partition = self.partitions.iter().map(|partitions| &partitions[key]);
            format!("{key} {}", partition.chain(row).map(text).join(" "))
        };
        self.rows.iter().map(line).collect()
    }
}

fn text(cell: &Cell) -> String {
    cell.map_or("NULL".into(), |value| value.to_string())
}

fn follow(
    engine: Engine,
    layout: &str,
    is_partitioned: bool,
    steps: &[Step],
) -> Result<(), TestCaseError> {
    let lake = Lake::new();
    let options = engine.options();
    let (p, by) = if is_partitioned { ("p INT, ", "PARTITIONED BY (p) ") } else { ("", "") };
    if is_partitioned {
        // With a small buffer, a statement then has to find its own earlier rows.
        lake.run("SET datafusion.execution.batch_size = 2");
    }
    let mut script = vec![format!(
        "CREATE TABLE t (k INT, {p}a INT, b INT, c INT, PRIMARY KEY (k)) {by}WITH ({options}, {layout})"
    )];
    lake.run(&script[0]);
    let mut model = Model {
        engine,
        names: ["a", "b", "c"].map(String::from).into(),
        rows: BTreeMap::new(),
        partitions: is_partitioned.then(BTreeMap::new),
    };
    for step in steps {
        let (statement, count) = model.apply(step);
        script.push(statement.clone());
        let done = lake
            .try_run(&statement)
            .map_err(|error| TestCaseError::fail(format!("{error} in {script:#?}")))?;
        if let Some(count) = count {
            let reported =
                datafusion::arrow::util::display::array_value_to_string(done[0].column(0), 0)?;
            prop_assert_eq!(reported, count.to_string(), "the count of the last of {:#?}", script);
        }
        prop_assert_eq!(
            lake.rows("SELECT * FROM t ORDER BY k"),
            model.lines(),
            "after {:#?}",
            script
        );
    }
    Ok(())
}

fn behaves_like_its_model(engine: Engine) {
    let layouts = [
        "'bucket' = '1', 'write-only' = 'true'",
        "'bucket' = '2', 'deletion-vectors.enabled' = 'true'",
        "'bucket' = '1', 'column-family.cols.f' = 'a,b', 'num-sorted-run.compaction-trigger' = '4'",
        "'dynamic-bucket.target-row-num' = '6', 'data-evolution.enabled' = 'true', 'deletion-vectors.enabled' = 'true'",
    ];
    // Keys cross partitions in these, which Paimon does not allow with a sequence field.
    let partitioned = [
        "'dynamic-bucket.target-row-num' = '2', 'write-buffer-size' = '1 b', 'write-only' = 'true'",
        "'column-family.cols.f' = 'a,b', 'deletion-vectors.enabled' = 'true'",
    ];
    let partitioned = partitioned.into_iter().filter(|_| engine != Engine::SequenceField);
    let layouts = layouts.into_iter().map(|layout| (layout, false));
    let cases = std::env::var("PROPTEST_CASES").map_or(2, |cases| cases.parse().unwrap());
    for (layout, is_partitioned) in layouts.chain(partitioned.map(|layout| (layout, true))) {
        // Paimon has no deletion vectors under first-row.
        let layout = match engine {
            Engine::FirstRow => {
                layout.replace("vectors.enabled' = 'true", "vectors.enabled' = 'false")
            }
            _ => layout.to_owned(),
        };
        let seed = twox_hash::XxHash64::oneshot(0, format!("{engine:?} {layout}").as_bytes());
        let random = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
        let config =
            Config { cases, max_shrink_iters: 60, failure_persistence: None, ..Config::default() };
        let outcome = TestRunner::new_with_rng(config, random)
            .run(&vec(any_step(is_partitioned), 1..30), |steps| {
                follow(engine, &layout, is_partitioned, &steps)
            });
        if let Err(failure) = outcome {
            panic!("{failure}");
        }
    }
}

#[test]
fn deduplicate() {
    behaves_like_its_model(Engine::Deduplicate);
}

#[test]
fn deduplicate_by_a_sequence_field() {
    behaves_like_its_model(Engine::SequenceField);
}

#[test]
fn first_row() {
    behaves_like_its_model(Engine::FirstRow);
}

#[test]
fn partial_update() {
    behaves_like_its_model(Engine::PartialUpdate { removes: false });
    behaves_like_its_model(Engine::PartialUpdate { removes: true });
}

#[test]
fn partial_update_by_a_sequence_group() {
    behaves_like_its_model(Engine::SequenceGroup);
}

#[test]
fn aggregation() {
    behaves_like_its_model(Engine::Aggregation { removes: false });
    behaves_like_its_model(Engine::Aggregation { removes: true });
}
