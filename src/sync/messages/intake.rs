//! One target's share of a chunk: the messages that it does not have yet, checked against its
//! [history](super::history), and screened.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::{Result, exec_err};
use itertools::Itertools;

use super::history::{MessageHistory, MessageTime, TableHistory};
use crate::source::arrivals::topic_of;
use crate::source::change::{Changes, Chunk, Event, Part};
use crate::sync::checkpoint::Checkpoint;
use crate::sync::old_rows::{trusted, with_omitted};
use crate::sync::screen::Screener;
use crate::sync::targets::{ApplyFailure, Target, located};

/// A target of messages, with the screen that its rows pass.
pub struct Intake {
    pub target: Target,
    screener: Screener,
}

impl Intake {
    pub fn new(target: Target) -> Self {
        Self { screener: Screener::new(&target.plan), target }
    }

    /// Applies the first `limit` messages, up to one that the target cannot take. The limit keeps
    /// the position from passing the first row of a table whose target could not be created.
    pub async fn take(
        &mut self,
        chunk: &Chunk,
        parts: &[&Part],
        limit: usize,
    ) -> Result<(), ApplyFailure> {
        let Checkpoint { position, history, .. } = &mut self.target.reached;
        let missed = chunk.expired.iter().filter(|stream| !position.0.contains_key(*stream));
        history.expired.extend(missed.map(|stream| topic_of(stream).to_owned()));
        let mut runs = self.new_runs(chunk, 0..limit);
        let is_moving = !runs.is_empty();
        while let Some(run) = runs.pop() {
            let truncation = parts.iter().find_map(|part| match part {
                Part::Event { transaction, .. } => {
                    Some(*transaction as usize).filter(|at| run.contains(at))
                }
                _ => None,
            });
            if let Some(at) = truncation.filter(|_| run.len() > 1) {
                runs.extend([at + 1..run.end, at..at + 1, run.start..at]);
                runs.retain(|run| !run.is_empty());
                continue;
            }
            // Commits first, so that no checkpoint records the TRUNCATE before it is applied.
            if truncation.is_some() {
                self.target.commit_earlier().await?;
            }
            match self.admit(chunk, parts, &run) {
                Ok(parts) => {
                    self.target.apply_whole(chunk, &parts.iter().collect_vec(), run).await?
                }
                Err(_) if run.len() > 1 => {
                    let middle = run.start.midpoint(run.end);
                    runs.extend([middle..run.end, run.start..middle]);
                }
                Err(error) => {
                    let error = located(&self.target.plan, chunk, run.start, error);
                    return Err(ApplyFailure::Rows(error));
                }
            }
        }
        self.target.reached.history.stopped_in.take_if(|file| is_moving && **file == *chunk.stream);
        Ok(())
    }

    /// The ranges of messages that the target does not have, the last first.
    fn new_runs(&self, chunk: &Chunk, all: Range<usize>) -> Vec<Range<usize>> {
        let position = &self.target.reached.position;
        let has = |at: &usize| chunk.ends[*at] <= position.get(chunk.stream_of(*at));
        let mut runs = if chunk.arrivals.is_empty() {
            let had = position.get(&chunk.stream);
            Vec::from_iter(Some(chunk.ends.partition_point(|end| *end <= had)..all.end))
        } else if !chunk.arrivals.firsts().iter().any(has) {
            Vec::from([all])
        } else if chunk.arrivals.lasts(&all).iter().all(has) {
            Vec::new()
        } else {
            let new = all.filter(|at| !has(at)).map(|at| at..at + 1);
            new.coalesce(|a, b| if a.end == b.start { Ok(a.start..b.end) } else { Err((a, b)) })
                .collect()
        };
        runs.retain(|run| !run.is_empty());
        runs.reverse();
        runs
    }

    /// The parts of these messages, checked and screened. After an error the history is unchanged.
    fn admit(&mut self, chunk: &Chunk, parts: &[&Part], run: &Range<usize>) -> Result<Vec<Part>> {
        let parts = parts.iter().filter_map(|part| part.within(run)).collect_vec();
        if parts.is_empty() {
            return Ok(parts);
        }
        let tables = self.target.reached.history.tables.clone();
        let (mut history, mut admitted) =
            (MessageHistory { tables, ..MessageHistory::default() }, Vec::new());
        for part in parts {
            let table = history.table(part.table());
            match part {
                Part::Rows(rows) => admitted.push(Part::Rows(self.admit_rows(chunk, rows, table)?)),
                Part::Event { event: Event::SentBy(sender), .. } => table.check_sender(&sender)?,
                _ if self.target.table.config().sync.ignore_truncate => {}
                truncate => match moment(chunk, run.start) {
                    Some((stream, moment)) if !table.note_truncate(stream, moment)? => {}
                    _ => admitted.push(truncate),
                },
            }
        }
        self.target.reached.history.tables = history.tables;
        Ok(admitted)
    }

    fn admit_rows(
        &mut self,
        chunk: &Chunk,
        mut rows: Changes,
        table: &mut TableHistory,
    ) -> Result<Changes> {
        let (plan, schema) = (Arc::clone(&self.target.plan), Arc::clone(&rows.schema));
        table.check_sender(&schema.sender)?;
        if table.has_key && schema.is_keyless && plan.table.primary_key.is_empty() {
            return exec_err!(
                "{} has lost its primary key: sync it into a new table, or declare a PRIMARY KEY that is still unique",
                schema.name
            );
        }
        table.has_key |= !schema.primary_key.is_empty();
        let mut kept = Vec::with_capacity(rows.ops.len());
        for (row, (op, transaction)) in rows.ops.iter().zip(&rows.transactions).enumerate() {
            match moment(chunk, *transaction as usize) {
                Some((stream, moment)) if !table.note_row(stream, moment)? => {}
                _ => kept.push((row, *op)),
            }
        }
        if kept.len() < rows.ops.len() {
            rows = rows.pick(&kept)?;
        }
        if plan.screen.is_empty() {
            return Ok(trusted(rows, &plan, &self.target.table));
        }
        let rows = with_omitted(rows, table.columns.iter().map(|name| (name.as_str(), true)))?;
        let rows = trusted(rows, &plan, &self.target.table);
        let screened = self.screener.schema(&rows.schema)?;
        plan.screen.check_not_renamed(&table.columns, &screened)?;
        table.columns = screened.unscreened.clone();
        self.screener.apply(rows)
    }
}

fn moment(chunk: &Chunk, transaction: usize) -> Option<(&str, MessageTime)> {
    let arrival = chunk.arrivals.get(transaction)?;
    Some((&arrival.stream, MessageTime { place: arrival.place, time: arrival.time }))
}
