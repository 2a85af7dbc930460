//! Runs a sync again and again, with a fault at each write of its commit in turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use object_store::memory::InMemory;

use super::{Feed, SUMS, add, sync_with};
use crate::faults::store::{Call, Fault, FaultyStore};
use crate::support::Lake;

#[test]
fn a_change_applies_once_whichever_write_fails() {
    let files = Arc::new(InMemory::new());
    let mut feed = Feed::with_lake(Lake::over(files.clone()), "canal-json");
    let statement = sync_with(&format!("{SUMS}, 'bucket' = '1'"));
    feed.send([add(1)]);
    feed.run(&statement);
    feed.send([add(10), add(100)]);
    let mut run = |lake: Lake| {
        feed.lake = lake;
        feed.another_session().try_run(&statement)
    };
    // The status is written on a timer, so its writes are not the same each time.
    let is_swept = |call: &Call| call.writes() && call.path.as_ref().contains("/t/");
    let clean = FaultyStore::over(&files);
    run(clean.victim()).unwrap();
    let writes = clean.calls().into_iter().filter(is_swept).count();
    assert!(writes >= 5, "{:?}", clean.calls());

    let rival = Fault::Stall("INSERT INTO t VALUES (1, 0); CALL sys.compact('default.t')");
    for (write, fault) in
        itertools::iproduct!(0..writes, [Fault::Refuse, Fault::LoseReply, Fault::Crash, rival])
    {
        let (store, seen) = (FaultyStore::over(&files), AtomicUsize::new(0));
        store.arm(fault.clone(), move |_, call| {
            is_swept(call) && seen.fetch_add(1, Ordering::Relaxed) == write
        });
        let outcome = run(store.victim());
        let story = format!("{fault:?} at {:?} gave {:?}", store.fired(), outcome.as_ref().err());
        assert!(store.fired().is_some(), "{story}");
        let sum = || store.witness().rows("SELECT n FROM t").concat();
        assert!(sum() == "111" || outcome.is_err() && sum() == "1", "{story}");
        run(store.witness()).unwrap_or_else(|error| panic!("{story}, then {error}"));
        assert_eq!(sum(), "111", "{story}");
    }
}
