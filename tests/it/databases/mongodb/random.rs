//! Random changes, with kills and a failover. After each round the mirror must equal its source.
//! `SEED` picks another history, and `ROUNDS` its length.

use std::time::Duration;

use itertools::Itertools;
use mongodb::bson::{Bson, Document, doc};
use rand::prelude::*;

use super::assert_verified;
use super::server::{ReplicaSet, done};
use crate::databases::mirror::{ALL_TABLES, Mirror};
use crate::support::RUNTIME;

const ACCOUNTS: i32 = 6;

struct History {
    random: StdRng,
    set: ReplicaSet,
    /// Grows with each step. So do the fields, and the types that each may have.
    count: i32,
}

impl History {
    fn fields(&mut self) -> Document {
        let field = |_| {
            let field = self.random.random_range(0..=self.count / 20);
            let value: Bson = match self.random.random_range(0..=(self.count / 20 - field).min(4)) {
                0 => self.count.into(),
                1 => (f64::from(self.count) + 0.5).into(),
                2 => Bson::Null,
                3 => format!("é{}", self.count).into(),
                _ => doc! {"in": [self.count]}.into(),
            };
            (format!("f{field}"), value)
        };
        (0..2).map(field).collect()
    }

    fn step(&mut self) {
        self.count += 1;
        let (id, fields, t) =
            (self.random.random_range(0..12), self.fields(), self.set.collection("t"));
        let (one, some) = (doc! {"_id": id}, doc! {"_id": {"$gte": id}});
        let copy = |to: &str| {
            _ = done(t.aggregate([doc! {"$match": {"_id": {"$ne": id}}}, doc! {"$out": to}]))
        };
        match self.random.random_range(0..40) {
            0 => copy("t"),
            1 => {
                copy("ghost");
                self.set.rename("ghost", "t");
            }
            2 => {
                done(t.drop());
                self.set.insert("t", [one]);
            }
            3..=7 => _ = done(t.delete_one(one)),
            8..=15 => self.set.update("t", some, doc! {"$set": fields}),
            16..=18 => self.set.update("t", some, doc! {"$unset": fields}),
            19..=28 => self.transfer(id % ACCOUNTS, (id + 1) % ACCOUNTS),
            _ => _ = done(t.replace_one(one, fields).upsert(true)),
        }
    }

    fn transfer(&self, from: i32, to: i32) {
        let accounts = self.set.collection("accounts");
        let mut session = done(self.set.members[0].client.start_session());
        done(session.start_transaction());
        for (id, amount) in [(from, -self.count), (to, self.count)] {
            done(
                accounts
                    .update_one(doc! {"_id": id}, doc! {"$inc": {"n": amount}})
                    .session(&mut session),
            );
        }
        match self.count % 5 {
            0 => done(session.abort_transaction()),
            _ => done(session.commit_transaction()),
        }
    }

    fn assert_mirrored(&self, mirror: &Mirror, name: &str) {
        let documents = self.set.documents(name);
        let names = documents.iter().flatten().filter(|(_, value)| **value != Bson::Null);
        let names = names.map(|(name, _)| name.as_str()).chain(["_id"]).unique().collect_vec();
        let cell = |value: Option<&Bson>| match value.unwrap_or(&Bson::Null) {
            Bson::Null => "NULL".to_owned(),
            Bson::String(text) => text.clone(),
            other => other.to_string().replace(' ', ""),
        };
        let real = documents
            .iter()
            .map(|document| names.iter().map(|name| cell(document.get(name))).join(" "));
        let mirrored = mirror.rows(&format!("SELECT {} FROM shop.{name}", names.join(", ")));
        // A whole number may be in a DOUBLE column.
        let mirrored = mirrored.iter().map(|row| row.replace(".0", ""));
        assert_eq!(
            mirrored.sorted().collect_vec(),
            real.sorted().collect_vec(),
            "{name}: {names:?}"
        );
    }
}

#[test]
#[ignore = "needs MongoDB: run scripts/test"]
fn a_mirror_ends_equal_to_its_source() {
    let setting =
        |name, default: u64| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (sync, rounds) = (format!("{ALL_TABLES} EXCLUDING TABLE 'ghost'"), setting("ROUNDS", 12));
    let _runtime = RUNTIME.enter();
    let set = ReplicaSet::start(2, &[]);
    set.insert("accounts", (0..ACCOUNTS).map(|id| doc! {"_id": id, "n": 0}));
    set.insert("t", [doc! {"_id": 0}]);
    let mirror = set.mirror();
    mirror.run(&sync);
    let mut history = History { random: StdRng::seed_from_u64(setting("SEED", 1)), set, count: 0 };
    for round in 0..rounds {
        let mut job = (history.random.random_ratio(2, 3) || round == rounds / 2)
            .then(|| mirror.stream(&sync));
        for step in 0..history.random.random_range(10..30) {
            history.step();
            if round == rounds / 2 && step == 9 {
                history.set.fail_over();
            }
            let pause = Duration::from_millis(history.random.random_range(0..150));
            job.iter().for_each(|_| std::thread::sleep(pause));
            assert_eq!(
                mirror.rows("SELECT sum(n) FROM shop.accounts"),
                ["0"],
                "part of a transaction shows"
            );
        }
        assert!(
            job.take().as_mut().is_none_or(|job| job.is_running()),
            "the sync stopped by itself"
        );
        if history.random.random_ratio(3, 4) || round + 1 == rounds {
            mirror.run(&sync);
            ["t", "accounts"].into_iter().for_each(|name| history.assert_mirrored(&mirror, name));
        }
    }
    assert_verified(&mirror, &sync);
}
