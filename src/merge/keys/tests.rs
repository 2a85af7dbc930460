use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::arrow::array::{Float64Array, Int8Array, Int32Array, Int64Array, StringViewArray};
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;

/// Holds the kernels to a map, on random runs of keys whose Rust order is their Paimon order.
fn check<K: Ord + Clone>(draw: impl Fn(&mut StdRng) -> K, columns: impl Fn(&[K]) -> Vec<ArrayRef>) {
    for seed in 0..100 {
        let random = &mut StdRng::seed_from_u64(seed);
        let run = |random: &mut StdRng| {
            let rows = random.random_range(1..[3, 40, 200][seed as usize % 3]);
            (0..rows).map(|_| draw(random)).collect::<BTreeSet<_>>().into_iter().collect_vec()
        };
        let runs = (0..random.random_range(1..9)).map(|_| run(random)).collect_vec();
        let arrays = runs.iter().map(|run| columns(run)).collect_vec();
        let arrays = arrays.iter().map(Vec::as_slice).collect_vec();
        let mut versions: BTreeMap<&K, Vec<_>> = BTreeMap::new();
        for (index, run) in runs.iter().enumerate() {
            for (row, key) in run.iter().enumerate() {
                versions.entry(key).or_default().push((index, row));
            }
        }

        let found = by_key(key_order(&arrays).unwrap());
        assert_eq!(found, versions.values().cloned().collect_vec(), "seed {seed}");

        let Repeats { singles, repeated } = repeats(&arrays).unwrap();
        let repeated = by_key(repeated);
        assert!(repeated.iter().all(|versions| versions.len() > 1), "seed {seed}");
        let all = set_rows(&singles).into_iter().map(|row| vec![row]).chain(repeated).sorted();
        assert_eq!(all.collect_vec(), found.into_iter().sorted().collect_vec(), "seed {seed}");

        let kept = set_rows(&last_versions(&arrays).unwrap());
        let newest = versions.values().map(|rows| rows[rows.len() - 1]).sorted();
        assert_eq!(kept, newest.collect_vec(), "seed {seed}");

        let bound = runs.iter().filter_map(|run| run.last()).min().unwrap();
        let complete = runs.iter().map(|run| run.partition_point(|key| key <= bound));
        assert_eq!(complete_rows(&arrays).unwrap(), complete.collect_vec(), "seed {seed}");
    }
}

fn by_key(order: KeyOrder) -> Vec<Vec<(usize, usize)>> {
    let bounds = [0].into_iter().chain(order.key_ends).tuple_windows();
    bounds.map(|(start, end)| order.rows[start..end].to_vec()).collect()
}

fn set_rows(masks: &[BooleanBuffer]) -> Vec<(usize, usize)> {
    let rows = |(run, mask)| BooleanBuffer::set_indices(mask).map(move |row| (run, row));
    masks.iter().enumerate().flat_map(rows).collect()
}

fn bigints(keys: &[i64]) -> Vec<ArrayRef> {
    vec![Arc::new(Int64Array::from(keys.to_vec()))]
}

#[test]
fn dense_integers() {
    check(|random| random.random_range(-60..60), bigints);
    check(|random| random.random(), |keys: &[i8]| vec![Arc::new(Int8Array::from(keys.to_vec()))]);
}

#[test]
fn integers_across_the_whole_range() {
    check(|random| random.random_range(-30i64..30).saturating_mul(i64::MAX / 25), bigints);
}

#[test]
fn pairs_of_integers_that_fit_one_code_or_do_not() {
    for scale in [1, i64::MAX / 8] {
        check(
            |random| (random.random_range(-5..5), random.random_range(-8..8) * scale),
            |keys: &[(i32, i64)]| {
                vec![
                    Arc::new(Int32Array::from_iter_values(keys.iter().map(|key| key.0))),
                    Arc::new(Int64Array::from_iter_values(keys.iter().map(|key| key.1))),
                ]
            },
        );
    }
}

#[test]
fn strings_that_differ_late_or_only_in_length() {
    let parts = ["", "\0", "a", "é", "a long shared part "];
    for prefix in ["", "https://example.org/"] {
        check(
            |random| prefix.to_owned() + &(0..3).map(|_| parts[random.random_range(0..5)]).join(""),
            |keys: &[String]| vec![Arc::new(StringViewArray::from_iter_values(keys))],
        );
    }
}

#[test]
fn nulls_come_first() {
    check(
        |random| Some(random.random_range(-9..9)).filter(|key| key % 4 != 0),
        |keys: &[Option<i64>]| vec![Arc::new(Int64Array::from(keys.to_vec()))],
    );
}

#[test]
fn floats_have_two_zeros_and_one_nan() {
    let in_java_order = [f64::NEG_INFINITY, -1.5, -0.0, 0.0, 2.0, f64::INFINITY, f64::NAN];
    check(
        |random| random.random_range(0..in_java_order.len()),
        |keys: &[usize]| {
            let values = keys.iter().map(|&key| in_java_order[key]);
            let signed =
                values.map(|x| if x.is_nan() && keys.len().is_multiple_of(2) { -x } else { x });
            vec![Arc::new(Float64Array::from_iter_values(signed))]
        },
    );
}

#[test]
fn an_unsorted_run_is_an_error() {
    let (sorted, shuffled) = (bigints(&[1, 2]), bigints(&[1, 900, 2]));
    assert!(key_order(&[&sorted, &shuffled]).is_err());
    assert!(last_versions(&[&sorted, &shuffled]).is_err());
    assert!(repeats(&[&sorted, &shuffled]).is_err());
    let texts = |keys: [&str; 2]| [Arc::new(StringViewArray::from_iter_values(keys)) as ArrayRef];
    assert!(last_versions(&[&texts(["a", "b"]), &texts(["b", "a"])]).is_err());
}

#[test]
fn keys_that_share_a_hash_stay_apart() {
    for seed in 0..100 {
        let random = &mut StdRng::seed_from_u64(seed);
        let keys = (0..3 * seed).map(|_| random.random_range(0..60u64)).collect_vec();
        let hashes = keys.iter().map(|key| key % (1 + seed % 20)).collect_vec();
        let newest = newest::by_hashes(&hashes, |rows, others| {
            let pairs = rows.values().iter().zip(others.values());
            Ok(pairs.map(|(&row, &other)| keys[row as usize] == keys[other as usize]).collect())
        });
        let last = |key| keys.iter().rposition(|other| other == key).unwrap() as u32;
        assert_eq!(newest.unwrap(), keys.iter().map(last).collect_vec(), "seed {seed}");
    }
}

#[test]
fn lookups_find_what_a_set_does() {
    let column = |keys: &[i64]| [Arc::new(Int64Array::from(keys.to_vec())) as ArrayRef];
    for seed in 0..200 {
        let random = &mut StdRng::seed_from_u64(seed);
        let mut sample = || {
            let share = random.random::<f64>().powi(3);
            (0..300).filter(|_| random.random_bool(share)).collect::<Vec<i64>>()
        };
        let (run, keys) = (sample(), sample());
        let held: Vec<_> = (0..run.len()).filter(|&row| keys.contains(&run[row])).collect();
        assert_eq!(rows_with_keys(&column(&run), &column(&keys)).unwrap(), held);

        let pages = || run.chunks(5).map(|page| (page[0], page[page.len() - 1]));
        let (lows, highs): (Vec<_>, Vec<_>) = pages().unzip();
        let met = pages().map(|(low, high)| keys.iter().any(|key| (low..=high).contains(key)));
        let found = meets_any(&column(&lows), &column(&highs), &column(&keys), &column(&keys));
        assert_eq!(found.unwrap(), met.collect::<Vec<_>>());
    }
}
