import functools
import http.server
import json
import logging
import threading

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import datafusion_paimon as paimon

ROWS = [(1, "nut"), (2, "bolt")]
READERS = {
    "pyarrow": lambda rows: [tuple(row.values()) for row in pa.table(rows).to_pylist()],
    "polars": lambda rows: pl.DataFrame(rows).rows(),
    "pandas": lambda rows: list(pd.DataFrame.from_arrow(rows).itertuples(index=False, name=None)),
    "duckdb": lambda rows: duckdb.from_arrow(rows).fetchall(),
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_a_result_is_read_any_number_of_times(lake, read):
    result = lake.sql("FROM stock ORDER BY id")
    assert [read(result), read(result)] == [ROWS, ROWS]
    assert read(lake.sql("SELECT * FROM stock WHERE false")) == []


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_a_stream_is_read_once_and_then_refuses(lake, read):
    stream = lake.stream("FROM stock ORDER BY id")
    assert read(stream) == ROWS
    with pytest.raises(Exception, match="the stream has been read"):
        read(stream)


def test_a_stream_is_computed_as_it_is_read(lake):
    batches = iter(lake.stream("FROM generate_series(1, 1000000000000)"))
    assert next(batches).rows()[:2] == [(1,), (2,)]


def test_a_stream_does_not_go_on_after_an_error(lake):
    batches = iter(lake.stream("SELECT 1 / (value - 20000) FROM generate_series(1, 100000)"))
    with pytest.raises(paimon.DataError, match="(?i)divide by zero"):
        list(batches)
    with pytest.raises(paimon.InvalidRequestError):
        next(batches)
    with pytest.raises(Exception, match="(?i)divide by zero"):
        pa.table(lake.stream("SELECT 1 / (value - 20000) FROM generate_series(1, 100000)"))


def test_rows_cross_without_a_copy(lake):
    given = pa.table({"n": range(1000)})
    lake.register("numbers", given)
    taken = lake.sql("FROM numbers").to_arrow()
    assert taken["n"].chunk(0).buffers()[1].address == given["n"].chunk(0).buffers()[1].address


def test_pandas_keeps_large_integers_beside_nulls_and_far_dates(lake):
    frame = lake.sql("VALUES (9007199254740993, TIMESTAMP '9999-12-31 00:00:00'), (NULL, NULL)").to_pandas()
    assert (frame.iloc[0, 0], frame.iloc[0, 1].year, frame.iloc[1, 0] is pd.NA) == (9007199254740993, 9999, True)


@pytest.mark.parametrize(
    "value",
    [
        "item",
        "arrow_cast(item, 'BinaryView')",
        "[item]",
        "arrow_cast([item], 'LargeList(Utf8View)')",
        "arrow_cast([item], 'FixedSizeList(1, Utf8View)')",
        "named_struct('a', [item])",
        "map([item], [item])",
    ],
)
def test_pyarrow_and_pandas_can_work_with_text_at_any_depth(lake, value):
    result = lake.sql(f"SELECT id, {value} AS v FROM stock ORDER BY id")
    assert result.to_arrow().filter([False, True])["v"].to_pylist() == [result.rows()[1][1]]
    frame = result.to_pandas()
    shown = repr(frame[frame.id == 2])
    assert "bolt" in shown and "nut" not in shown


def test_pandas_keeps_the_types_of_two_columns_of_one_name(lake):
    frame = lake.sql("SELECT * FROM (SELECT '007' AS x) a, (SELECT 2 AS x) b").to_pandas()
    assert (list(frame.columns), list(frame.iloc[0])) == (["x", "x"], ["007", 2])


def test_pandas_prints_an_interval(lake):
    frame = lake.sql("SELECT INTERVAL '14 months' AS i").to_pandas()
    assert frame.i[0].months == 14 and "DateOffset" in repr(frame)


def test_a_result_shows_as_text_and_as_html(lake):
    result = lake.sql("""SELECT '<b>' AS "a&b", NULL AS n FROM generate_series(1, 1500)""")
    assert repr(result).splitlines()[1::2][:2] == ["| a&b | n    |", "| <b> | NULL |"]
    html = result._repr_html_()
    assert "<th>a&amp;b</th>" in html and html.count("<td>&lt;b&gt;</td><td>NULL</td>") == 20
    assert "The first 20 of 1,500 rows" in html
    assert "| id | item |" in repr(lake.sql("FROM stock LIMIT 0"))
    done = lake.sql("CREATE DATABASE d")
    assert (repr(done), done.rows(), done.to_pandas().empty) == ("Done", [], True)


def test_a_variant_is_json_text_in_both_directions(lake):
    lake.sql("""CREATE TABLE v (id INT PRIMARY KEY, v VARIANT); INSERT INTO v VALUES (1, parse_json('{"a": [1]}'))""")
    lake.table("v").upsert(lake.sql("SELECT 2 AS id, v FROM v").to_polars())
    assert [json.loads(text) for (text,) in lake.sql("SELECT v FROM v")] == [{"a": [1]}] * 2


@pytest.mark.parametrize(
    ("sql", "kind", "message"),
    [
        ("SELEC 1", paimon.ParseError, "^syntax error: Expected"),
        ("FROM missing", paimon.InvalidRequestError, "^table .*missing.* not found"),
        ("SELECT nope FROM stock", paimon.InvalidRequestError, "nope"),
        ("BEGIN", paimon.UnsupportedError, "each statement commits on its own"),
        ("INSERT INTO stock VALUES (NULL, 'x')", paimon.DataError, "id"),
        ("SELECT CAST('x' AS INT)", paimon.DataError, "'x'"),
        ("COPY stock TO 'examples/tour.sql/a.csv'", paimon.IoError, "could not be written"),
        (
            "SET datafusion.runtime.memory_limit = '1K'; SELECT array_agg(value) FROM generate_series(1, 1000000)",
            paimon.ResourceError,
            "allocate",
        ),
    ],
)
def test_an_error_has_a_kind(lake, sql, kind, message):
    with pytest.raises(paimon.Error, match=message) as raised:
        lake.sql(sql)
    assert raised.type is kind


def test_a_script_stops_at_its_first_error(lake):
    with pytest.raises(paimon.DataError):
        lake.sql("DELETE FROM stock WHERE id = 1; SELECT 1 / (id - 2) FROM stock; DELETE FROM stock")
    assert lake.sql("FROM stock -- the rest; of it").rows() == [(2, "bolt")]


def test_a_warning_reaches_logging_before_the_call_returns(lake, caplog):
    lake.sql("CREATE CATALOG events WITH ('type' = 'files', 'path' = 'examples/tour', 'format' = 'canal-json')")
    lake.sql("CREATE DATABASE shop COMMENT 'x' AS DATABASE events.shop INCLUDING ALL TABLES")
    warning = "the COMMENT of shop is not stored: a database has only a name"
    assert ("datafusion_paimon", logging.WARNING, warning) in caplog.record_tuples


def test_a_file_is_read_from_a_server_on_another_thread(lake, folder):
    """The server can answer only while the query has let go of the GIL."""
    (folder / "a.csv").write_text("n\n7\n")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            assert lake.sql(f"FROM 'http://127.0.0.1:{server.server_port}/a.csv'").rows() == [(7,)]
        finally:
            server.shutdown()


def test_a_deep_statement_runs_from_a_thread_with_a_small_stack(program):
    process = program("""
        import threading
        threading.stack_size(256 * 1024)
        thread = threading.Thread(target=lambda: print(lake.sql("SELECT ?" + " + 1" * 60, [0]).rows()))
        thread.start()
        thread.join()
    """)
    assert process.communicate() == ("[(60,)]\n", "")
