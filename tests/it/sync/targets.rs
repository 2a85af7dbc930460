//! Targets that are a branch, or whose key crosses partitions.

use super::*;

#[test]
fn a_declared_key_that_lacks_the_partition_column_follows_its_row() {
    let message =
        |op, before, after| debezium(op, json!([{"field": "n", "type": "int32"}]), before, after);
    let row = |id: i64, n: i64| json!({"id": id, "n": n});
    let feed = Feed::of("debezium-json", [1, 2, 3].map(|id| message("c", Value::Null, row(id, 5))));
    feed.run(
        "CREATE TABLE t (PRIMARY KEY (id) NOT ENFORCED) PARTITIONED BY (n) WITH ('bucket' = '-1') AS TABLE events.shop.t",
    );
    feed.send([
        message("u", Value::Null, row(1, 6)),
        message("u", row(2, 5), row(2, 7)),
        message("d", json!({"id": 3}), Value::Null),
    ]);
    assert_eq!(feed.synced(SYNC), ["1 6", "2 7"]);
}

#[test]
fn a_sync_into_a_branch_goes_on_from_the_position_of_its_tag() {
    let feed = Feed::canal([add(1)]);
    feed.run(&sync_with(SUMS));
    feed.run("CALL sys.create_tag('t', 'v1'); CALL sys.create_branch('t', 'b', 'v1')");
    feed.send([add(10)]);
    feed.run("CREATE TABLE IF NOT EXISTS t$branch_b AS TABLE events.shop.t");
    assert_eq!([feed.table("t"), feed.table("t$branch_b")], [["1 1"], ["1 11"]]);
    feed.send([add(100)]);
    feed.run("CALL sys.fast_forward('t', 'b')");
    assert_eq!(feed.synced(SYNC), ["1 111"]);
}
