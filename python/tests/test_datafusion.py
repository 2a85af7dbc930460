import datafusion
import pyarrow as pa
import pytest

import datafusion_paimon as paimon


@pytest.fixture
def context(lake):
    context = datafusion.SessionContext()
    context.register_catalog_provider("lake", lake.catalog())
    return context


def rows(frame):
    return sorted(tuple(row.values()) for row in frame.to_pylist())


def test_a_query_sees_the_merged_rows_of_the_latest_commit(lake, context):
    lake.sql("INSERT INTO stock VALUES (2, 'screw'), (3, NULL); DELETE FROM stock WHERE id = 1")
    assert rows(context.sql("SELECT * FROM lake.default.stock")) == [(2, "screw"), (3, None)]
    assert rows(context.sql("SELECT count(*) FROM lake.default.stock")) == [(2,)]
    assert rows(context.sql('SELECT max(snapshot_id) FROM lake.default."stock$snapshots"')) == [(3,)]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT id FROM {t} WHERE id IN (5, 70000, -1) OR item LIKE '%9999'",
        "SELECT item FROM {t} WHERE id BETWEEN 10 AND 20 AND upper(item) <> 'A15'",
        "SELECT count(*), sum(id) FROM {t} WHERE item > 'a5' AND CAST(id AS INT) % 7 = 0",
        "SELECT count(*) FROM {t} a JOIN {t} b ON a.id = b.id + 1 WHERE b.item LIKE 'b%'",
        "SELECT left(item, 1) k, count(*) FROM {t} GROUP BY k",
        "SELECT id FROM {t} ORDER BY item DESC, id LIMIT 3",
        "SELECT id FROM {t} ORDER BY id LIMIT 3 OFFSET 2",
        "SELECT count(*) FROM (SELECT * FROM {t} LIMIT 5)",
    ],
)
def test_answers_are_those_of_our_own_session(lake, context, query):
    lake.sql("""
        CREATE TABLE t (id BIGINT PRIMARY KEY, item STRING) WITH ('bucket' = '3');
        INSERT INTO t SELECT value, 'a' || value FROM generate_series(1, 30000);
        INSERT INTO t SELECT value, 'b' || value FROM generate_series(1, 90000, 7)""")
    assert rows(context.sql(query.format(t="lake.default.t"))) == sorted(lake.sql(query.format(t="t")))


def test_a_function_of_python_filters_a_table(context):
    is_short = datafusion.udf(
        lambda items: pa.array([len(it) < 4 for it in items.to_pylist()]), [pa.string()], pa.bool_(), "immutable"
    )
    assert rows(context.table("lake.default.stock").filter(is_short(datafusion.col("item")))) == [(1, "nut")]


def test_listings_and_views_are_current(lake, context):
    lake.sql(
        """CREATE DATABASE "a b"; CREATE VIEW "a b".v AS SELECT item, count(*) n FROM default.stock GROUP BY item"""
    )
    assert context.catalog("lake").schema_names() == {"default", "a b"}
    assert context.catalog("lake").schema("a b").table_names() == {"v"}
    assert rows(context.sql("""SELECT n FROM lake."a b".v WHERE item = 'nut'""")) == [(1,)]


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO lake.default.stock VALUES (3, 'pin')",
        "CREATE TABLE lake.default.other (n INT)",
        "DELETE FROM lake.default.stock",
    ],
)
def test_a_write_is_refused(lake, context, sql):
    with pytest.raises(Exception, match="read-only|not supported"):
        context.sql(sql).collect()
    assert len(lake.sql("FROM stock")) == 2


def test_its_frame_is_upserted(lake, context):
    lake.table("stock").upsert(context.sql("SELECT id + 10 AS id, item FROM lake.default.stock"))
    assert sorted(lake.sql("SELECT id FROM stock")) == [(1,), (2,), (11,), (12,)]


def test_another_major_version_is_refused_with_both_names(lake, monkeypatch):
    monkeypatch.setattr(datafusion, "__version__", "54.1.0")
    with pytest.raises(Exception, match=r"built on DataFusion 55\..* datafusion 54\.1\.0"):
        datafusion.SessionContext().register_catalog_provider("lake", lake.catalog())


def test_a_missing_catalog_is_named(lake):
    with pytest.raises(paimon.InvalidRequestError, match="no Paimon catalog other"):
        lake.catalog("other").__datafusion_catalog_provider__(datafusion.SessionContext().ctx)
