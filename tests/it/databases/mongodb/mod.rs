//! MongoDB: its types, its collections as they come and go, and servers that are not the right one.

mod random;
pub mod server;

use mongodb::bson::spec::BinarySubtype;
use mongodb::bson::{Binary, Bson, DateTime, Decimal128, Document, Timestamp, doc, oid::ObjectId};

use self::server::{Member, ReplicaSet, done};
use super::mirror::{ALL_TABLES, Mirror, RESET, hinted, table};
use super::server::PASSWORD;
use crate::support::eventually;

fn decimal(text: &str) -> Bson {
    text.parse::<Decimal128>().unwrap().into()
}

fn binary(subtype: BinarySubtype, bytes: &[u8]) -> Bson {
    Binary { subtype, bytes: bytes.to_vec() }.into()
}

fn object_id() -> ObjectId {
    ObjectId::from_bytes([0xab; 12])
}

fn assert_verified(mirror: &Mirror, sync: &str) {
    mirror.run(&hinted(sync, "sync.verify", "report"));
}

#[test]
#[ignore = "needs MongoDB: run scripts/test"]
fn every_type_is_the_same_by_copy_and_by_log() {
    let set = ReplicaSet::start(1, &[]);
    let nested =
        doc! {"a": [1, 2.0, "é\"", null], "at": DateTime::from_millis(1), "id": object_id()};
    let cases: [(Bson, &str, &str); 13] = [
        (true.into(), "BOOLEAN", "true"),
        (7.into(), "BIGINT", "7"),
        (i64::MIN.into(), "BIGINT", "-9223372036854775808"),
        (0.1.into(), "DOUBLE", "0.1"),
        (decimal("-1.25E+3"), "DECIMAL(38, 18)", "-1250.000000000000000000"),
        (decimal("1E+30"), "STRING", "1E+30"),
        (
            DateTime::from_millis(-1).into(),
            "TIMESTAMP(3) WITH LOCAL TIME ZONE",
            "1969-12-31T23:59:59.999Z",
        ),
        (
            DateTime::from_millis(1 << 60).into(),
            "STRING",
            r#"{"$date":{"$numberLong":"1152921504606846976"}}"#,
        ),
        (binary(BinarySubtype::Generic, &[0, 255]), "BYTES", "00ff"),
        (binary(BinarySubtype::Uuid, &[1; 16]), "STRING", "01010101-0101-0101-0101-010101010101"),
        (object_id().into(), "STRING", "abababababababababababab"),
        (Timestamp { time: 1, increment: 2 }.into(), "STRING", r#"{"$timestamp":{"t":1,"i":2}}"#),
        (
            nested.into(),
            "STRING",
            r#"{"a":[1,2.0,"é\"",null],"at":{"$date":"1970-01-01T00:00:00.001Z"},"id":{"$oid":"abababababababababababab"}}"#,
        ),
    ];
    let document = |id: i32| -> Document {
        let fields =
            cases.iter().zip(0..).map(|((value, ..), at)| (format!("c{at}"), value.clone()));
        [("_id".to_owned(), id.into()), ("never".into(), Bson::Null)]
            .into_iter()
            .chain(fields)
            .collect()
    };
    let mirror = set.mirror();
    set.insert("t", [document(1)]);
    mirror.run(&table("t"));
    set.insert("t", [document(2), doc! {"_id": 3}]);
    set.update("t", doc! {"_id": 3}, doc! {"$set": document(3)});
    mirror.run(&table("t"));
    assert_eq!(mirror.types("t")[1..], cases.each_ref().map(|(_, kind, _)| *kind));
    let row = |id| format!("{id} {}", cases.each_ref().map(|(.., shown)| *shown).join(" "));
    assert_eq!(mirror.rows("SELECT * FROM t ORDER BY 1"), [1, 2, 3].map(row));
}

#[test]
#[ignore = "needs MongoDB: run scripts/test"]
fn a_field_that_varies_widens_to_what_a_new_copy_would_give() {
    let set = ReplicaSet::start(1, &[]);
    let mirror = set.mirror();
    set.insert(
        "t",
        [doc! {"_id": 1, "a": 1, "b": 1, "c": DateTime::from_millis(0), "d": i64::MAX, "e": 2}],
    );
    mirror.run(&table("t"));
    set.insert("t", [doc! {"_id": 2, "a": 0.5, "b": 0.5, "d": 0.5, "e": decimal("0.5")}]);
    mirror.run(&table("t"));
    assert_eq!(mirror.rows("SELECT a + b + e FROM t ORDER BY _id"), ["4.0", "1.5"]);
    set.insert("t", [doc! {"_id": "1", "b": "x", "c": [], "e": true}]);
    mirror.run(&table("t"));
    assert_eq!(
        mirror.rows("SELECT * FROM t ORDER BY 1"),
        [
            "1 1.0 1 1970-01-01T00:00:00.000Z 9223372036854775807 2",
            "2 0.5 0.5 NULL 0.5 0.5",
            r#"{"_id":"1"} NULL x [] NULL true"#
        ]
    );
    assert_verified(&mirror, &table("t"));
}

#[test]
#[ignore = "needs MongoDB: run scripts/test"]
fn ids_that_read_alike_stay_apart() {
    let set = ReplicaSet::start(1, &[]);
    let (mirror, hex) = (set.mirror(), object_id().to_hex());
    set.insert("t", [doc! {"_id": object_id(), "n": 1}]);
    mirror.run(&table("t"));
    set.insert(
        "t",
        [doc! {"_id": &hex, "n": 2}, doc! {"_id": 1.0, "n": 3}, doc! {"_id": {"a": 1}, "n": 4}],
    );
    mirror.run(&table("t"));
    set.update("t", doc! {}, doc! {"$inc": {"n": 10}});
    done(set.collection("t").delete_one(doc! {"_id": &hex}));
    mirror.run(&table("t"));
    let rows = [format!("{hex} 11"), r#"{"_id":1} 13"#.into(), r#"{"_id":{"a":1}} 14"#.into()];
    assert_eq!(mirror.rows("SELECT * FROM t ORDER BY n"), rows);
    assert_verified(&mirror, &table("t"));
}

#[test]
#[ignore = "needs MongoDB: run scripts/test"]
fn ids_that_mongodb_takes_for_one_are_one_row() {
    let set = ReplicaSet::start(1, &[]);
    let (mirror, t) = (set.mirror(), set.collection("t"));
    set.insert(
        "t",
        [doc! {"_id": {"a": 1}}, doc! {"_id": decimal("1.0")}, doc! {"_id": decimal("2.50")}],
    );
    mirror.run(&table("t"));
    for id in [doc! {"a": 1.0}.into(), 1.into(), decimal("2.5")] {
        done(t.replace_one(doc! {"_id": &id}, doc! {"_id": &id, "n": 1}));
    }
    mirror.run(&table("t"));
    assert_eq!(mirror.rows("SELECT count(*), sum(n) FROM t"), ["3 3"]);
}

#[test]
#[ignore = "needs MongoDB: run scripts/test"]
fn merged_collections_widen_together_and_a_reset_narrows_them() {
    let set = ReplicaSet::start(1, &[]);
    let (mirror, sync) =
        (set.mirror(), "CREATE TABLE IF NOT EXISTS t AS TABLE source.shop.`t[0-9]`");
    set.insert("t1", [doc! {"_id": 1, "n": (1_i64 << 53) + 1, "at": DateTime::from_millis(0)}]);
    mirror.run(sync);
    set.insert("t2", [doc! {"_id": "x", "n": 1.5, "at": true}]);
    mirror.run(sync);
    let rows = ["1 9007199254740993 1970-01-01T00:00:00.000Z", r#"{"_id":"x"} 1.5 true"#];
    assert_eq!(mirror.rows("SELECT _id, n, at FROM t ORDER BY 1"), rows);
    done(set.collection("t2").delete_many(doc! {}));
    mirror.run(&format!("{sync} {RESET}"));
    assert_eq!(
        mirror.rows("SELECT arrow_typeof(_id), arrow_typeof(n), n FROM t"),
        ["Int64 Int64 9007199254740993"]
    );
}

#[test]
#[ignore = "needs MongoDB: run scripts/test"]
fn a_user_may_belong_to_its_own_database() {
    let set = ReplicaSet::start(1, &[]);
    set.insert("t", [doc! {"_id": 1}]);
    done(
        set.shop()
            .run_command(doc! {"createUser": "a@b:c", "pwd": "other-secret", "roles": ["read"]}),
    );
    let mirror = set.mirror().with("username", "a@b:c").with("password", "other-secret");
    mirror.refuses(&table("t"), &["authSource"]);
    mirror
        .with("connection.options", "authSource=shop&authMechanism=SCRAM-SHA-256")
        .run(&table("t"));
    assert_eq!(mirror.rows("SELECT * FROM t"), ["1"]);
}

#[test]
#[ignore = "needs MongoDB: run scripts/test"]
fn a_document_may_move_between_shards_but_not_be_on_two() {
    let (router, _servers) = Member::start_router();
    let (mirror, sync) = (Mirror::of_type("mongodb").with("hosts", &router.host()), table("t"));
    let t = router.client.database("shop").collection::<Document>("t");
    done(t.insert_many((1..=4).map(|id| doc! {"_id": id, "k": if id < 3 { id } else { 60 + id }})));
    mirror.run(&sync);
    let mut session = done(router.client.start_session());
    done(session.start_transaction());
    for (id, old, new) in [(1, 1, 9), (2, 2, 92), (3, 63, 3)] {
        done(
            t.update_one(doc! {"_id": id, "k": old}, doc! {"$set": {"k": new}})
                .session(&mut session),
        );
    }
    done(session.commit_transaction());
    mirror.run(&sync);
    assert_eq!(mirror.rows("SELECT * FROM t ORDER BY 1"), ["1 9", "2 92", "3 3", "4 64"]);
    done(t.insert_one(doc! {"_id": 4, "k": 4}));
    mirror.refuses(&sync, &["same _id"]);
    done(t.delete_one(doc! {"_id": 4, "k": 64}));
    mirror.run(&sync);
    assert_eq!(mirror.rows("SELECT k FROM t WHERE _id = 4"), ["4"]);
}

#[test]
#[ignore = "needs MongoDB: run scripts/test"]
fn a_run_has_the_last_write_to_either_shard_through_any_router() {
    let (router, servers) = Member::start_router();
    let other = servers[0].start_another_router();
    let (mirror, sync) = (Mirror::of_type("mongodb").with("hosts", &router.host()), table("t"));
    for (id, writer) in (1..=6).zip([&router, &other, &other].into_iter().cycle()) {
        let t = writer.client.database("shop").collection::<Document>("t");
        done(t.insert_one(doc! {"_id": id, "k": id % 2 * 60}));
        mirror.run(&sync);
        assert_eq!(mirror.rows("SELECT count(*) FROM t"), [id.to_string()]);
    }
}

#[test]
#[ignore = "needs MongoDB: run scripts/test"]
fn a_restored_server_is_refused_or_read_again() {
    let mut set = ReplicaSet::start(1, &[]);
    let mirror = set.mirror();
    let followed = "CREATE TABLE IF NOT EXISTS followed AS TABLE source.shop.t";
    set.insert("t", [doc! {"_id": 1}]);
    mirror.run(followed);
    let backup = set.members[0].back_up();
    set.insert("t", [doc! {"_id": 2}]);
    done(set.members[0].client.database("other").collection("t").insert_one(doc! {}));
    [followed, &table("t")].into_iter().for_each(|sync| _ = mirror.run(sync));
    set.members[0].restore(backup);
    set.insert("t", [doc! {"_id": 3}]);
    mirror.refuses(followed, &["restored", "sync.reset"]);
    mirror.run(&table("t"));
    assert_eq!(mirror.rows("SELECT * FROM t ORDER BY 1"), ["1", "3"]);
}

#[test]
#[ignore = "needs MongoDB: run scripts/test"]
fn a_first_copy_finds_the_fields_that_its_sample_lacks() {
    let set = ReplicaSet::start(1, &[]);
    let document = |id: i32| match id {
        20_000 => doc! {"_id": id, "a": "text", "b": true},
        _ if (1000..59_000).contains(&id) && id % 1000 == 0 => {
            doc! {"_id": id, format!("rare{}", id % 7): id}
        }
        _ => doc! {"_id": id, "a": 2, "b": 0.5},
    };
    set.insert("t", (0..60_000).map(document).chain([doc! {"_id": Bson::MaxKey}]));
    let mirror = set.mirror();
    mirror.run(&table("t"));
    assert_eq!(
        mirror.rows("SELECT a, b, count(*) FROM t GROUP BY 1, 2 ORDER BY 3"),
        ["text true 1", "NULL NULL 58", "2 0.5 59942"]
    );
    assert_eq!(mirror.rows("SELECT count(rare0), min(rare6) FROM t"), ["8 1000"]);
    assert_verified(&mirror, &table("t"));
}

#[test]
#[ignore = "needs MongoDB: run scripts/test"]
fn too_many_fields_stop_one_collection_unless_documents_are_kept_whole() {
    let set = ReplicaSet::start(1, &[]);
    let mirror = set.mirror();
    ["t", "wide"].into_iter().for_each(|name| set.insert(name, [doc! {"_id": -1}]));
    mirror.run(ALL_TABLES);
    set.insert("wide", (0..1001).map(|id| doc! {"_id": id, format!("f{id}"): 1}));
    set.insert("t", [doc! {"_id": 2}]);
    mirror.refuses(ALL_TABLES, &["shop.wide", "1000", "whole-documents"]);
    assert_eq!(mirror.rows("SELECT count(*) FROM shop.t"), ["2"]);
    let whole = hinted(&table("wide"), "whole-documents", "true");
    mirror.refuses(&format!("{whole} EXCLUDING COLUMNS 'f5'"), &["EXCLUDING COLUMNS", "document"]);
    mirror.run(&whole);
    set.update("wide", doc! {"_id": 5}, doc! {"$set": {"f5": "new"}});
    done(set.collection("wide").delete_many(doc! {"_id": {"$ne": 5}}));
    mirror.run(&whole);
    assert_eq!(mirror.rows("SELECT * FROM wide"), [r#"5 {"_id":5,"f5":"new"}"#]);
}

#[test]
#[ignore = "needs MongoDB: run scripts/test"]
fn collections_come_and_go() {
    let set = ReplicaSet::start(1, &[]);
    let mirror = set.mirror();
    ["a", "b"].into_iter().for_each(|name| set.insert(name, [doc! {"_id": 1, name: 1}]));
    done(set.shop().run_command(doc! {"create": "v", "viewOn": "a", "pipeline": []}));
    assert!(mirror.run(ALL_TABLES).contains("shop.v is a view"));
    set.update("a", doc! {}, doc! {"$set": {"a": 2}});
    set.rename("a", "b");
    assert!(mirror.run(ALL_TABLES).contains("dropped"));
    assert_eq!(mirror.rows("SELECT * FROM shop.a"), ["1 2"]);
    assert_eq!(mirror.rows("SELECT _id, a, b FROM shop.b"), ["1 2 NULL"]);
    let mut job = mirror.stream(ALL_TABLES);
    done(set.shop().drop());
    ["a", "c"].into_iter().for_each(|name| set.insert(name, [doc! {"_id": 7}]));
    mirror.await_rows("SELECT _id FROM shop.a UNION ALL SELECT _id FROM shop.c", &["7", "7"]);
    done(set.shop().run_command(doc! {"create": "capped", "capped": true, "size": 4096, "max": 1}));
    for id in ["1", "2"] {
        set.insert("capped", [doc! {"_id": id}]);
        mirror.await_rows("SELECT _id FROM shop.capped", &[id]);
    }
    assert!(job.is_running());
}

#[test]
#[ignore = "needs MongoDB: run scripts/test"]
fn a_collection_that_was_dropped_long_ago_says_that_updates_are_missing() {
    let window = ["--setParameter", "minSnapshotHistoryWindowInSeconds=0"];
    let set = ReplicaSet::start(1, &window);
    let mirror = set.mirror();
    ["a", "b"].into_iter().for_each(|name| set.insert(name, [doc! {"_id": 1, "n": 1}]));
    mirror.run(ALL_TABLES);
    set.update("a", doc! {}, doc! {"$set": {"n": 2}});
    let mut session = done(set.members[0].client.start_session());
    done(set.collection("a").drop().session(&mut session));
    done(set.collection("b").drop());
    let at_drop = doc! {"level": "snapshot", "atClusterTime": session.operation_time()};
    assert!(eventually(|| {
        set.insert("other", [doc! {}]);
        let find = doc! {"find": "other", "readConcern": &at_drop};
        done(async { Ok(set.shop().run_command(find).await.is_err()) })
    }));
    for result in [mirror.run(ALL_TABLES), mirror.run(ALL_TABLES)] {
        let line = |name| result.lines().find(|line| line.contains(name)).unwrap();
        assert!(line("shop.a").contains("may lack changes"), "{result}");
        assert!(line("shop.b").contains("dropped") && !line("shop.b").contains("lack"), "{result}");
    }
}

#[test]
#[ignore = "needs MongoDB: run scripts/test"]
fn targets_that_need_old_rows_find_them() {
    let set = ReplicaSet::start(1, &[]);
    let mirror = set.mirror();
    let syncs = [
        "CREATE TABLE IF NOT EXISTS parted PARTITIONED BY (region) AS TABLE source.shop.t",
        "CREATE TABLE IF NOT EXISTS screened AS TABLE source.shop.t EXCLUDING COLUMNS (secret) WHERE region = 'eu'",
        "CREATE TABLE IF NOT EXISTS marked WITH ('sync.deletes' = 'mark') AS TABLE source.shop.t",
    ];
    set.insert("t", (1..=3).map(|id| doc! {"_id": id, "region": "eu", "secret": "s"}));
    syncs.iter().for_each(|sync| _ = mirror.run(sync));
    set.update("t", doc! {"_id": 1}, doc! {"$set": {"region": "us"}});
    done(set.collection("t").delete_one(doc! {"_id": 2}));
    syncs.iter().for_each(|sync| _ = mirror.run(sync));
    assert_eq!(mirror.rows("SELECT _id, region FROM parted ORDER BY 1"), ["1 us", "3 eu"]);
    assert_eq!(mirror.rows("SELECT * FROM screened"), ["3 eu"]);
    assert_eq!(
        mirror.rows("SELECT _id, region FROM marked WHERE _deleted_at IS NOT NULL"),
        ["2 eu"]
    );
}

#[test]
#[ignore = "needs MongoDB: run scripts/test"]
fn a_wrong_server_changes_nothing() {
    let (other, set) = (ReplicaSet::start(1, &[]), ReplicaSet::start(1, &[]));
    let (mirror, sync) = (set.mirror(), table("t"));
    set.insert("t", [doc! {"_id": 1}]);
    mirror.run(&sync);
    let (alone, began) = (Member::start(&[]), std::time::Instant::now());
    let at = |member: &Member| mirror.with("hosts", &member.host());
    alone.administer(doc! {"createUser": "sync", "pwd": PASSWORD, "roles": []});
    at(&alone).refuses(&sync, &["--replSet"]);
    // Cluster times count seconds.
    assert!(eventually(|| began.elapsed().as_secs() > 1));
    other.insert("t", [doc! {"_id": 2}]);
    at(&other.members[0]).refuses(&sync, &["not the one", "sync.reset"]);
    mirror.with("password", "wrong-secret").refuses(&sync, &["login", "password"]);
    mirror
        .with("connection.options", "tls=pass-w0rd")
        .refuses(&sync, &["connection.options", "tls"]);
    assert_eq!(mirror.rows("SELECT * FROM t"), ["1"]);
    at(&other.members[0]).run(&format!("{sync} {RESET}"));
    assert_eq!(mirror.rows("SELECT * FROM t"), ["2"]);
}

#[test]
#[ignore = "needs MongoDB: run scripts/test"]
fn a_lost_oplog_stops_with_its_cure() {
    let set = ReplicaSet::start(1, &["--oplogSize", "1", "--syncdelay", "1"]);
    let (mirror, sync) = (set.mirror(), table("t"));
    set.insert("t", [doc! {"_id": 1, "gone": 1}]);
    mirror.run(&sync);
    set.update("t", doc! {}, doc! {"$unset": {"gone": ""}});
    let oplog = set.members[0].client.database("local").collection::<Document>("oplog.rs");
    assert!(eventually(|| {
        set.insert("filler", [doc! {"text": "x".repeat(200_000)}]);
        done(oplog.find_one(doc! {"ns": "shop.t"})).is_none()
    }));
    mirror.refuses(&sync, &["oplog", "sync.reset"]);
    mirror.run(&format!("{sync} {RESET}"));
    assert_eq!(mirror.rows("SELECT * FROM t"), ["1 NULL"]);
}

#[test]
#[ignore = "needs MongoDB: run scripts/test"]
fn documents_become_variants_if_the_mapping_says_so() {
    let set = ReplicaSet::start(1, &[]);
    let mirror = set.mirror();
    let sync = "CREATE TABLE IF NOT EXISTS t WITH ('type-mapping' = 'json-to-variant') AS TABLE source.shop.t";
    set.insert("t", [doc! {"_id": 1, "d": {"n": 1}}]);
    mirror.run(sync);
    set.insert("t", [doc! {"_id": 2, "d": [{"n": 2}]}]);
    mirror.run(sync);
    let query =
        "SELECT variant_get(d, '$.n', 'int'), variant_get(d, '$[0].n', 'int') FROM t ORDER BY _id";
    assert_eq!(mirror.rows(query), ["1 NULL", "NULL 2"]);
    assert_verified(&mirror, sync);
}
