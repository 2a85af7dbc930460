from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import datafusion_paimon as paimon

NEW = {"item": ["screw", "old", "pin"], "id": [2, 3, 3]}
FRAMES = {
    "pyarrow": lambda: pa.table(NEW),
    "a batch": lambda: pa.record_batch(NEW),
    "a slice": lambda: pa.concat_tables([pa.table(NEW)] * 2).combine_chunks().slice(3),
    "polars": lambda: pl.DataFrame(NEW),
    "categories": lambda: pl.DataFrame(NEW).cast({"item": pl.Categorical}),
    "pandas": lambda: pd.DataFrame(NEW),
    "an unnamed index": lambda: pd.DataFrame(NEW, index=[9, 4, 7]),
    "a named index": lambda: pd.DataFrame(NEW).set_index("id"),
    "an index that is a column too": lambda: pd.DataFrame(NEW).set_index("id", drop=False),
    "duckdb": lambda: duckdb.from_df(pd.DataFrame(NEW)),
}
MERGED = [(1, "nut"), (2, "screw"), (3, "pin")]


def stock(lake):
    return lake.sql("FROM stock ORDER BY id").rows()


@pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
def test_a_frame_is_upserted(lake, make):
    assert lake.table("stock").upsert(make())
    assert stock(lake) == MERGED


@pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
def test_a_frame_is_queried_by_name(lake, make):
    lake.register("new", make())
    assert sorted(lake.sql("FROM new").to_pandas().columns) == ["id", "item"]
    assert lake.sql("SELECT s.item, n.item FROM stock s JOIN NEW n USING (id)").rows() == [("bolt", "screw")]
    lake.sql("INSERT INTO stock SELECT id, item FROM new")
    assert stock(lake) == MERGED


def test_an_index_of_consecutive_numbers_is_a_column_if_it_has_a_name(lake):
    lake.table("stock").upsert(pd.DataFrame({"item": ["screw", "pin"]}, index=pd.RangeIndex(2, 4, name="id")))
    assert stock(lake) == MERGED


def test_a_table_is_created_from_a_frame_and_gives_it_back(lake):
    row = {
        "Id": 1,
        "text": "a" * 40,
        "raw": b"\xff",
        "price": Decimal("1.50"),
        "day": date(2024, 2, 29),
        "at": datetime(2024, 1, 1, 1, 2, 3, 4, tzinfo=UTC),
        "tags": ["x", None],
        "place": {"x": 1.5, "names": ["y"]},
    }
    lake.register("f", pl.DataFrame([row, {"Id": 2}]))
    lake.sql("CREATE TABLE t (PRIMARY KEY (id)) AS FROM f")
    for frame in (lake.sql("FROM t").to_polars(), lake.sql("FROM t").to_pandas()):
        lake.table("t").upsert(frame)
        assert lake.sql("FROM t ORDER BY id").to_arrow().to_pylist() == [row, dict.fromkeys(row) | {"Id": 2}]


def test_a_name_is_replaced_and_dropped_but_hides_no_table(lake):
    lake.register("f", pa.table({"n": [1]}))
    lake.register("F", pa.table({"n": [2]}))
    assert lake.sql("FROM f").rows() == [(2,)]
    with pytest.raises(paimon.Error):
        lake.sql("INSERT INTO f VALUES (3)")
    lake.sql("DROP VIEW f")
    with pytest.raises(paimon.InvalidRequestError, match="not found"):
        lake.sql("FROM f")
    with pytest.raises(paimon.InvalidRequestError, match="already exists"):
        lake.register("Stock", pa.table({"n": [1]}))


def test_a_commit_id_applies_once(lake, folder):
    table, frame = lake.table("stock"), pl.DataFrame(NEW)
    assert table.last_commit("loader") is None
    with ThreadPoolExecutor(4) as pool:
        wrote = pool.map(lambda _: table.upsert(frame, commit_id=("loader", 7)), range(4))
    assert sorted(wrote) == [False, False, False, True]
    assert not table.delete(frame, commit_id=("loader", 6))
    assert paimon.connect(folder / "warehouse").table("stock").last_commit("loader") == 7
    assert stock(lake) == MERGED


def test_a_write_deletes_and_then_upserts_in_one_commit(lake):
    lake.table("stock").write(delete=pa.table({"id": [1, 2]}), upsert=pa.table({"id": [2]}))
    assert stock(lake) == [(2, None)]
    assert len(lake.sql("SELECT * FROM `stock$snapshots` WHERE commit_kind = 'APPEND'")) == 2


def broken_reader():
    def batches():
        yield pa.record_batch(NEW)
        raise ValueError("the producer has failed")

    return pa.RecordBatchReader.from_batches(pa.record_batch(NEW).schema, batches())


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda: pa.table({"id": [1], "name": ["x"]}), paimon.InvalidRequestError, "no column name"),
        (lambda: pa.table({"id": [1.5]}), paimon.DataError, "1.5"),
        (lambda: pl.LazyFrame(NEW), TypeError, "collect it"),
        (lambda: pl.Series([1]), paimon.Error, "(?i)struct"),
        (broken_reader, paimon.Error, "the producer has failed"),
    ],
)
def test_a_bad_frame_writes_nothing(lake, make, kind, message):
    with pytest.raises(kind, match=message):
        lake.table("stock").upsert(make())
    assert stock(lake) == [(1, "nut"), (2, "bolt")]


def test_changes_are_followed_and_resumed(lake):
    def take(changes):
        change = next(changes)
        return change.reset, sorted(change.rows), change.snapshot

    changes = lake.table("stock").follow(poll=0.01)
    assert take(changes) == (True, [("+I", 1, "nut"), ("+I", 2, "bolt")], 1)
    lake.table("stock").delete(pa.table({"id": [1]}))
    lake.sql("ALTER TABLE stock ADD units INT; INSERT INTO stock VALUES (3, 'pin', 5)")
    assert take(changes)[1][0][:2] == ("-D", 1)
    assert take(changes) == take(lake.table("stock").follow(after=2)) == (False, [("+I", 3, "pin", 5)], 3)
    lake.sql("TRUNCATE TABLE stock")
    assert take(changes) == (True, [], 4)


def test_a_large_commit_is_followed_in_parts(lake):
    lake.sql("CREATE TABLE t AS FROM generate_series(1, 1100000)")
    changes = lake.table("t").follow()
    first, last = next(changes), next(changes)
    assert [(first.reset, first.snapshot), (last.reset, last.snapshot)] == [(True, None), (False, 1)]
    assert len(first.rows) + len(last.rows) == 1_100_000


def test_polars_columns_of_only_nulls_and_of_int128_are_taken(lake):
    stock = lake.table("stock")
    stock.upsert(pl.DataFrame({"id": pl.Series([1], dtype=pl.Int128), "item": [None]}))
    stock.delete(pl.DataFrame({"id": []}))
    assert lake.sql("FROM stock ORDER BY id").rows() == [(1, None), (2, "bolt")]


@pytest.mark.parametrize(("zone", "wall", "instant"), [(None, 4, 12), ("Asia/Shanghai", 12, 4)])
def test_every_way_of_writing_converts_times_in_the_sessions_zone(lake, zone, wall, instant):
    lake.sql("CREATE TABLE t (id INT PRIMARY KEY, wall TIMESTAMP, walls ARRAY<TIMESTAMP>, instant TIMESTAMPTZ)")
    table = lake.table("t")
    if zone:
        lake.sql("SET TIME ZONE ?", [zone])
    zoned, noon = pd.Timestamp("2020-06-01", tz="America/New_York").to_pydatetime(), datetime(2020, 6, 1, 12)
    frame = pl.DataFrame({"id": [1], "wall": [zoned], "walls": [[zoned]], "instant": [noon]})
    table.upsert(frame)
    lake.register("frame", frame)
    lake.sql("INSERT INTO t SELECT 2, wall, walls, instant FROM frame")
    lake.sql("INSERT INTO t VALUES (3, ?, ?, ?)", [zoned, [zoned], noon])
    local = datetime(2020, 6, 1, wall)
    expected = (local, [local], datetime(2020, 6, 1, instant, tzinfo=UTC))
    assert lake.sql("SELECT wall, walls, instant FROM t ORDER BY id").rows() == [expected] * 3
    assert lake.sql("SELECT extract(hour FROM wall) FROM frame").rows() == [(wall,)]


def test_a_follower_that_a_scrub_overtook_is_told_to_start_again(lake):
    lake.sql("DELETE FROM stock WHERE id = 1; CALL sys.scrub('stock')")
    with pytest.raises(paimon.InvalidRequestError, match="were scrubbed. Follow it from the start"):
        next(iter(lake.table("stock").follow(after=1)))
    assert len(next(iter(lake.table("stock").follow())).rows) == 1
