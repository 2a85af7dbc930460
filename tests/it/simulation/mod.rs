//! Several writers race on one table of a faulty store, on one thread and by a simulated clock.
//!
//! A seed decides the table, the statements, and how long each call takes or how it fails, so a
//! failure replays. [`world`] is the clock and the store, and [`model`] judges what the writers
//! were told against what the table holds. `SIMULATION_SEEDS=0..10000` runs other seeds than the
//! usual.

mod model;
mod world;

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{Int64Array, RecordBatch};
use datafusion::common::Result;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_paimon::{CommitId, PaimonCatalog, PaimonSession, Rows};
use itertools::Itertools;
use rand::prelude::*;

use self::model::{Ending, Operation, Record, TABLES};
use self::world::{Process, World};
use crate::support::lines;

const WRITERS: usize = 3;
const STEPS: usize = 4;

fn session(process: &Process) -> PaimonSession {
    let (store, environment) = (Arc::new(process.clone()), Arc::new(process.clone()));
    let catalog = PaimonCatalog::with_environment(store, "warehouse".into(), environment);
    let config = SessionConfig::new().with_target_partitions(2);
    PaimonSession::with_catalog(SessionContext::new_with_config(config), catalog)
}

async fn perform(
    session: &PaimonSession,
    operation: &Operation,
    id: &CommitId,
) -> Result<Vec<String>> {
    let Operation::PutOnce(keys, value) = operation else {
        return Ok(lines(&session.sql(&operation.to_string()).await?));
    };
    let (keys, values) =
        (Int64Array::from(keys.clone()), Int64Array::from(vec![*value; keys.len()]));
    let batch =
        RecordBatch::try_from_iter([("k", Arc::new(keys) as _), ("v", Arc::new(values) as _)])?;
    session.table("t").await?.write_once(id, [Rows::Upsert(batch)]).await.map(|_| Vec::new())
}

/// Starts again as a new process after each crash.
async fn write(
    world: Arc<World>,
    writer: usize,
    operations: Vec<Operation>,
    has_faults: bool,
) -> Vec<Record> {
    let (mut process, mut records) = (world.process(has_faults), Vec::new());
    let mut own = session(&process);
    for (operation, step) in operations.into_iter().zip(0..) {
        let (start, id) = (world.elapsed(), CommitId::new(format!("writer-{writer}"), step));
        let mut attempts = 0;
        let outcome = loop {
            let outcome = perform(&own, &operation, &id).await;
            if process.has_crashed() {
                process = world.process(has_faults);
                own = session(&process);
            }
            // As a sync does with its position, it goes on until its commit is certain.
            if outcome.is_ok() || !matches!(operation, Operation::PutOnce(..)) {
                break outcome;
            }
            attempts += 1;
            assert!(attempts < 100, "a write fails for good: {outcome:?}");
        };
        let ending = match outcome {
            Ok(rows) => Ending::Done(rows),
            Err(error) if error.to_string().contains("outcome is unknown") => Ending::Unknown,
            Err(error) => Ending::Failed(error.to_string()),
        };
        records.push(Record { operation, start, end: world.elapsed(), ending });
    }
    records
}

/// Returns how each statement ended, and every call to the store.
fn simulate(seed: u64) -> (Vec<Record>, Vec<String>) {
    let random = &mut StdRng::seed_from_u64(seed);
    let (table, has_faults) = (TABLES.choose(random).unwrap(), random.random_bool(0.75));
    let world = World::new(seed);
    let (records, last) = world.runtime().block_on(async {
        let create = format!(
            "CREATE TABLE t (k BIGINT, v BIGINT, w INT, PRIMARY KEY (k)) WITH ({})",
            table.options
        );
        session(&world.process(false)).sql(&create).await.unwrap();
        let mut writers = Vec::new();
        for writer in 0..WRITERS {
            let operations =
                (0..STEPS).map(|step| Operation::any(random, writer * STEPS + step, has_faults));
            writers.push(tokio::spawn(write(
                Arc::clone(&world),
                writer,
                operations.collect(),
                has_faults,
            )));
        }
        let records = futures::future::try_join_all(writers).await.unwrap().concat();
        // Requests that were given up on land meanwhile.
        world.sleep(Duration::from_secs(3600)).await;
        (records, session(&world.process(false)).sql(&Operation::Read.to_string()).await)
    });
    let story = || {
        format!(
            "seed {seed}, {}\n{}",
            table.options,
            records.iter().map(|it| format!("{it:?}")).join("\n")
        )
    };
    let last = lines(&last.unwrap_or_else(|error| panic!("{error}: {}", story())));
    assert!(table.explains(&records, &last), "no serial order ends in {last:?}: {}", story());
    let has_failed = records.iter().any(|record| !matches!(record.ending, Ending::Done(_)));
    assert!(has_faults || !has_failed, "a lost race must be retried: {}", story());
    (records, world.calls())
}

#[test]
fn racing_writers_act_as_if_one_ran_after_another() {
    let seeds = std::env::var("SIMULATION_SEEDS").unwrap_or("0..24".into());
    let (first, end) = seeds.split_once("..").expect("SIMULATION_SEEDS is like 0..100");
    let records = (first.parse().unwrap()..end.parse().unwrap()).flat_map(|seed| simulate(seed).0);
    let endings = records.counts_by(|record| match record.ending {
        Ending::Done(_) => "done",
        Ending::Failed(_) => "failed",
        Ending::Unknown => "unknown",
    });
    println!("{endings:?}");
    assert!(endings.contains_key("done"));
}

#[test]
fn a_seed_makes_the_same_calls_each_time() {
    for seed in 100..106 {
        let (first, second) = (simulate(seed).1, simulate(seed).1);
        let difference = first.iter().zip(&second).find(|(first, second)| first != second);
        assert_eq!((difference, first.len()), (None, second.len()), "seed {seed}");
    }
}
