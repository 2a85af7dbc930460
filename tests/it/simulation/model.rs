//! What the writers do, and a search for an order of it that explains the table.
//!
//! The table is a map. Since a statement may be redone bucket by bucket, each key may have an order
//! of its own. A statement whose outcome is unknown must still have changed all keys or none.

use std::collections::HashSet;
use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use itertools::Itertools;
use rand::prelude::*;

const KEYS: RangeInclusive<i64> = 0..=3;

pub struct TableKind {
    pub options: &'static str,
    /// Whether an insert adds to the key's value.
    sums: bool,
    /// Whether rows change in place. An insert that races that counts as later although it is seen
    /// sooner, so the reads in between are not judged.
    in_place: bool,
}

pub const TABLES: [TableKind; 5] = [
    TableKind {
        options: "'bucket' = '2', 'num-sorted-run.compaction-trigger' = '3'",
        sums: false,
        in_place: false,
    },
    TableKind {
        options: "'deletion-vectors.enabled' = 'true', 'dynamic-bucket.target-row-num' = '2'",
        sums: false,
        in_place: false,
    },
    TableKind {
        options: "'bucket' = '2', 'column-family.cols.f' = 'v'",
        sums: false,
        in_place: true,
    },
    TableKind {
        options: "'bucket' = '1', 'merge-engine' = 'aggregation', 'fields.v.aggregate-function' = 'sum'",
        sums: true,
        in_place: true,
    },
    TableKind { options: "'bucket.growth-size' = '3 kb'", sums: false, in_place: false },
];

/// No two changes of values commute, so a lost or repeated one shows.
#[derive(Clone, Debug)]
pub enum Operation {
    Put(Vec<i64>, i64),
    /// With a commit id, which is stored and compared as a sync's position is.
    PutOnce(Vec<i64>, i64),
    Update(RangeInclusive<i64>, i64),
    UpdateAll(i64),
    Delete(RangeInclusive<i64>),
    Merge(Vec<i64>, i64),
    Read,
    Compact,
    Expire,
    AddColumn(i64),
}

impl Operation {
    /// Expiry takes the files of running statements, so it counts as a fault.
    pub fn any(random: &mut StdRng, number: usize, may_expire: bool) -> Self {
        let (value, first) = (101 * (number as i64 + 1), random.random_range(KEYS));
        let range = first..=random.random_range(first..=*KEYS.end());
        let keys = KEYS.filter(|&key| key == first || random.random()).collect();
        match random.random_range(0..16) {
            0..=3 => Self::Put(keys, value),
            4..=5 => Self::PutOnce(keys, value),
            6..=7 => Self::Update(range, value),
            8 => Self::UpdateAll(value),
            9 => Self::Delete(range),
            10..=11 => Self::Merge(keys, value),
            12 => Self::Compact,
            13 if may_expire => Self::Expire,
            14 => Self::AddColumn(value),
            _ => Self::Read,
        }
    }

    fn apply(&self, key: i64, old: Option<i64>, sums: bool) -> Option<i64> {
        match self {
            Self::Put(keys, new) | Self::PutOnce(keys, new) if keys.contains(&key) => {
                Some(new + old.filter(|_| sums).unwrap_or(0))
            }
            Self::Update(keys, more) if keys.contains(&key) => old.map(|old| old * 2 + more),
            Self::UpdateAll(more) => old.map(|old| old * 2 + more),
            Self::Delete(keys) if keys.contains(&key) => None,
            Self::Merge(keys, more) if keys.contains(&key) => Some(old.unwrap_or(0) * 3 + more),
            _ => old,
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let rows =
            |keys: &[i64], value| keys.iter().map(|key| format!("({key}, {value})")).join(", ");
        let among =
            |keys: &RangeInclusive<i64>| format!("k BETWEEN {} AND {}", keys.start(), keys.end());
        match self {
            Self::Put(keys, value) | Self::PutOnce(keys, value) => {
                write!(f, "INSERT INTO t (k, v) VALUES {}", rows(keys, value))
            }
            Self::Update(keys, more) => {
                write!(f, "UPDATE t SET v = v * 2 + {more} WHERE {}", among(keys))
            }
            Self::UpdateAll(more) => write!(f, "UPDATE t SET v = v * 2 + {more}"),
            Self::Delete(keys) => write!(f, "DELETE FROM t WHERE {}", among(keys)),
            Self::Merge(keys, more) => write!(
                f,
                "MERGE INTO t USING (VALUES {}) s (k, v) ON t.k = s.k
                 WHEN MATCHED THEN UPDATE SET v = t.v * 3 + s.v
                 WHEN NOT MATCHED THEN INSERT (k, v) VALUES (s.k, s.v)",
                rows(keys, more)
            ),
            Self::Read => write!(f, "SELECT k, v FROM t ORDER BY k"),
            Self::Compact => write!(f, "CALL sys.compact('default.t')"),
            Self::Expire => write!(
                f,
                "CALL sys.expire_snapshots(`table` => 'default.t', retain_max => 1, retain_min => 1)"
            ),
            Self::AddColumn(number) => write!(f, "ALTER TABLE t ADD c{number} INT"),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Ending {
    Done(Vec<String>),
    Failed(#[expect(dead_code, reason = "it is shown when a seed fails")] String),
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Record {
    pub operation: Operation,
    pub start: Duration,
    pub end: Duration,
    pub ending: Ending,
}

/// Whether the rows give the key this value, and no other.
fn shows(rows: &[String], key: i64, value: Option<i64>) -> bool {
    let found = rows.iter().filter_map(|row| row.strip_prefix(&format!("{key} ")));
    found.eq(value.map(|value| value.to_string()))
}

impl TableKind {
    pub fn explains(&self, records: &[Record], last: &[String]) -> bool {
        let done = records.iter().filter(|it| matches!(it.ending, Ending::Done(_)));
        let unknown = records.iter().filter(|it| matches!(it.ending, Ending::Unknown));
        unknown.powerset().any(|mut applied| {
            applied.extend(done.clone());
            KEYS.into_iter().all(|key| {
                Search { table: self, records: &applied, key, last, tried: HashSet::new() }
                    .goes_on(0, None)
            })
        })
    }
}

struct Search<'a> {
    table: &'a TableKind,
    records: &'a [&'a Record],
    key: i64,
    last: &'a [String],
    tried: HashSet<(u32, Option<i64>)>,
}

impl Search<'_> {
    /// Whether the records that are not among `taken`, a set of bits, can follow from `value`.
    fn goes_on(&mut self, taken: u32, value: Option<i64>) -> bool {
        let left = self
            .records
            .iter()
            .copied()
            .enumerate()
            .filter(|(at, _)| taken >> at & 1 == 0)
            .collect_vec();
        if left.is_empty() {
            return shows(self.last, self.key, value);
        }
        // What has ended comes before what starts later. An unknown commit may land at any time.
        let ends = left.iter().filter(|(_, it)| matches!(it.ending, Ending::Done(_)));
        let first_end = ends.map(|(_, it)| it.end).min().unwrap_or(Duration::MAX);
        self.tried.insert((taken, value))
            && left.iter().filter(|(_, it)| it.start < first_end).any(|(at, record)| {
                let agrees = match (&record.operation, &record.ending) {
                    (Operation::Read, Ending::Done(rows)) if !self.table.in_place => {
                        shows(rows, self.key, value)
                    }
                    _ => true,
                };
                agrees
                    && self.goes_on(
                        taken | 1 << at,
                        record.operation.apply(self.key, value, self.table.sums),
                    )
            })
    }
}

#[test]
fn a_lost_update_is_not_explained() {
    let record = |operation, start| {
        let (start, end) = (Duration::from_secs(start), Duration::from_secs(start + 1));
        Record { operation, start, end, ending: Ending::Done(Vec::new()) }
    };
    let records = [record(Operation::Put(vec![1], 5), 0), record(Operation::UpdateAll(1), 2)];
    assert!(TABLES[0].explains(&records, &["1 11".into()]));
    assert!(!TABLES[0].explains(&records, &["1 5".into()]));
}
