//! A table that is compacted all the time reads like one that keeps each version in its own file.

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::support::Lake;

const SUM: &str = "'merge-engine' = 'aggregation', 'fields.a.aggregate-function' = 'sum'";
const INSERTS: &[&str] = &["+I"];
const ALL_KINDS: &[&str] = &["+I", "+U", "-U", "-D"];

fn compare(options: &str, kinds: &[&str]) {
    let (lake, mut random) = (Lake::new(), StdRng::seed_from_u64(1));
    for (name, upkeep) in [("plain", "true"), ("compacted", "false")] {
        lake.run(&format!(
            "CREATE TABLE {name} (k INT PRIMARY KEY, s INT, a INT, b INT, op STRING) WITH ({options},
             'bucket' = '1', 'rowkind.field' = 'op', 'write-only' = '{upkeep}',
             'num-sorted-run.compaction-trigger' = '3')"
        ));
    }
    for round in 0..10 {
        let rows = [(); 3].map(|()| {
            let [a, b] = [(); 2].map(|()| random.random_range(0..4));
            let (key, sequence) = (random.random_range(0..4), random.random_range(0..9));
            let kind = kinds.choose(&mut random).unwrap();
            format!("({key}, {sequence}, nullif({a}, 0), nullif({b}, 0), '{kind}')")
        });
        lake.run(&rows.iter().map(|row| format!("INSERT INTO plain VALUES {row};")).join(""));
        lake.run(&format!("INSERT INTO compacted VALUES {}", rows.join(", ")));
        if round % 3 == 0 {
            lake.run("CALL sys.compact('compacted')");
        }
        let [plain, compacted] = ["plain", "compacted"]
            .map(|name| lake.rows(&format!("SELECT k, s, a, b FROM {name} ORDER BY k")));
        assert_eq!(compacted, plain, "round {round} of {options}");
    }
}

#[test]
fn retractions_count_whenever_they_are_compacted() {
    compare(SUM, ALL_KINDS);
    compare(&format!("{SUM}, 'aggregation.remove-record-on-delete' = 'true'"), &["+I", "-D"]);
    compare("'sequence.field' = 's'", ALL_KINDS);
    compare("'sequence.field' = 's', 'changelog-producer' = 'lookup'", ALL_KINDS);
}

#[test]
fn first_values_follow_the_sequence_whenever_they_are_compacted() {
    for order in ["ascending", "descending"] {
        let options = format!(
            "'merge-engine' = 'aggregation', 'sequence.field' = 's', 'sequence.field.sort-order' = '{order}',
             'fields.a.aggregate-function' = 'first_value',
             'fields.b.aggregate-function' = 'first_non_null_value'"
        );
        compare(&options, INSERTS);
    }
}
