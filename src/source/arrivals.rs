//! The origin of each message in a chunk that mixes the partitions of Kafka's topics.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Offset;

/// The Kafka partition, time and place of one message.
#[derive(Clone, Debug)]
pub struct Arrival {
    /// `topic/partition`.
    pub stream: Arc<str>,
    /// When Kafka took the message, in epoch milliseconds.
    pub time: Option<i64>,
    /// The message's position in the log of the database that it is from, if it names one.
    pub place: Option<Offset>,
    /// Identifies the stream's latest message. If the stream advanced without a message, as past
    /// the marker of a Kafka transaction, this is the stamp of an earlier one.
    pub stamp: Option<Stamp>,
}

/// The offset and checksum of a message. A topic that was made again has another message there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp(pub i64, pub u32);

/// One [`Arrival`] for each transaction of a chunk.
#[derive(Clone, Debug, Default)]
pub struct Arrivals {
    all: Vec<Arrival>,
    /// The first and last transaction of each stream, kept so that each target need not search
    /// `all`.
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

/// The first of `transactions` that each stream has.
fn one_each(all: &[Arrival], transactions: impl Iterator<Item = usize>) -> Vec<usize> {
    let stream = |at: &usize| Arc::as_ptr(&all[*at].stream);
    transactions
        .dedup_by(|one, other| std::ptr::eq(stream(one), stream(other)))
        .unique_by(stream)
        .collect()
}
