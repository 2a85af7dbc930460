//! Where each message of a chunk came from, when the partitions of Kafka's topics take turns.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Offset;

#[derive(Clone, Debug)]
pub struct Arrival {
    /// `topic/partition`.
    pub stream: Arc<str>,
    /// When Kafka took the message, in epoch milliseconds.
    pub time: Option<i64>,
    /// In the log of the database that the message is from.
    pub place: Option<Offset>,
    /// Of the stream's last message, which is this one unless the stream has just moved on.
    pub stamp: Option<Stamp>,
}

/// The offset and checksum of a message. A topic that was made again has another message there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp(pub i64, pub u32);

/// One for each transaction.
#[derive(Clone, Debug, Default)]
pub struct Arrivals {
    all: Vec<Arrival>,
    /// The first and last transaction of each stream, which spare each target a walk through all.
    firsts: Vec<usize>,
    lasts: Vec<usize>,
}

pub fn topic_of(stream: &str) -> &str {
    stream.rsplit_once('/').map_or(stream, |(topic, _)| topic)
}

impl Arrivals {
    pub fn new(all: Vec<Arrival>) -> Self {
        let (firsts, lasts) = (one_each(&all, 0..all.len()), one_each(&all, (0..all.len()).rev()));
        Self { all, firsts, lasts }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn get(&self, transaction: usize) -> Option<&Arrival> {
        self.all.get(transaction)
    }

    pub fn firsts(&self) -> &[usize] {
        &self.firsts
    }

    /// The last transaction that each stream has within `run`.
    pub fn lasts(&self, run: &Range<usize>) -> Vec<usize> {
        match run.len() == self.all.len() {
            true => self.lasts.clone(),
            false => one_each(&self.all, run.clone().rev()),
        }
    }
}

fn one_each(all: &[Arrival], transactions: impl Iterator<Item = usize>) -> Vec<usize> {
    let stream = |at: &usize| Arc::as_ptr(&all[*at].stream);
    transactions
        .dedup_by(|one, other| std::ptr::eq(stream(one), stream(other)))
        .unique_by(stream)
        .collect()
}
