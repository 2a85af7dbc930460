//! Sets of global transaction ids, by which a place in one server's log is found in another's.
//!
//! MySQL numbers the transactions of each server. MariaDB numbers those of a domain, and keeps the
//! last number that each server wrote there, which stands here for all numbers up to it.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// For each origin, the first and last number of each interval. The intervals ascend and do not
/// touch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gtids(BTreeMap<String, Vec<(u64, u64)>>);

impl Gtids {
    /// As `gtid_executed` or MariaDB's `gtid_binlog_state` prints it.
    pub fn parse(text: &str) -> Option<Self> {
        let mut set = Self::default();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let Some((server, intervals)) = item.split_once(':') else {
                let (origin, last) = item.rsplit_once('-')?;
                set.add(origin, 1, last.parse().ok()?);
                continue;
            };
            let mut origin = server.to_owned();
            for interval in intervals.split(':') {
                let (first, last) = interval.split_once('-').unwrap_or((interval, interval));
                match (first.parse(), last.parse()) {
                    (Ok(first), Ok(last)) => set.add(&origin, first, last),
                    _ => origin = format!("{server}:{interval}"),
                }
            }
        }
        Some(set)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, origin: &str, mut first: u64, mut last: u64) {
        let Some(intervals) = self.0.get_mut(origin) else {
            self.0.insert(origin.to_owned(), vec![(first, last)]);
            return;
        };
        let start = intervals.partition_point(|(_, end)| end.saturating_add(1) < first);
        let end = intervals.partition_point(|(start, _)| *start <= last.saturating_add(1));
        for (touched_first, touched_last) in intervals.drain(start..end.max(start)) {
            (first, last) = (first.min(touched_first), last.max(touched_last));
        }
        intervals.insert(start, (first, last));
    }

    pub fn contains(&self, other: &Self) -> bool {
        other.0.iter().all(|(origin, wanted)| {
            let held = self.0.get(origin).map_or(&[][..], Vec::as_slice);
            wanted.iter().all(|(a, b)| held.iter().any(|(first, last)| first <= a && b <= last))
        })
    }

    /// Keeps only the highest id of each MariaDB domain, since a replica that was restored from a
    /// backup knows no others.
    pub fn last_of_each_domain(&self) -> Self {
        let domains = self.0.iter().into_grouping_map_by(|(origin, _)| origin.split('-').next());
        let last = domains.max_by_key(|_, (_, intervals)| intervals.last().map(|(_, last)| *last));
        Self(last.into_values().map(|(origin, all)| (origin.clone(), all.clone())).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_join_and_tags_are_origins_of_their_own() {
        let mut set = Gtids::parse("a-b:1-3:7:tag:2,\nc-d:5").unwrap();
        assert!(set.contains(&Gtids::parse("a-b:2-3:tag:2").unwrap()));
        assert!(!set.contains(&Gtids::parse("a-b:3-4").unwrap()));
        set.add("a-b", 5, 5);
        set.add("a-b", 4, 6);
        assert_eq!(set, Gtids::parse("a-b:1-7:tag:2,c-d:5").unwrap());
    }

    #[test]
    fn a_domain_ends_with_its_highest_number() {
        let state = Gtids::parse("0-1-5,0-2-9,3-1-2").unwrap();
        assert_eq!(state.last_of_each_domain(), Gtids::parse("0-2-9,3-1-2").unwrap());
    }
}
