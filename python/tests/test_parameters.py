import math
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

import datafusion_paimon as paimon

TEXTS = ["", "it's", "''", "\\", "\\'; DROP TABLE stock; --", "? $1 /*+ x */", "表\n\0"]


@pytest.mark.parametrize(
    "value",
    [
        *TEXTS,
        *[None, True, 0, -1, 2**63 - 1, -(2**63), 2**64 + 1, 0.1, -1e300, 5e-324, 1e22, math.inf, -math.inf],
        *[b"", b"\0\xff", Decimal("-12345678901234567890.123456789"), Decimal("1E+3"), Decimal("1" * 50)],
        *[date(1, 1, 1), date(9999, 12, 31), time(23, 59, 59, 999999), datetime(9999, 12, 31, 1, 2, 3, 4)],
        datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")).astimezone(UTC),
        *[[], [1, None], [["a"], []], {"a": 1, "b": ["x"]}],
    ],
    ids=repr,
)
def test_a_value_comes_back_as_it_was(lake, value):
    assert lake.sql("SELECT ? AS v", [value]).rows() == [(value,)]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.int32(-7), -7),
        (np.bool_(True), True),
        (np.float32(0.5), 0.5),
        (np.datetime64("2024-01-02T03:04:05.000000006"), pd.Timestamp("2024-01-02T03:04:05.000000006")),
        (pd.Timestamp("2024-01-02T03:04:05.000000006"), pd.Timestamp("2024-01-02T03:04:05.000000006")),
        (pd.Timestamp("2024-01-02T03:04:05.000000006+01"), pd.Timestamp("2024-01-02T02:04:05.000000006Z")),
        (datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")), pd.Timestamp("2024-10-27T01:30Z")),
        (pd.NaT, None),
        (pd.NA, None),
        (np.array([1, 2]), [1, 2]),
        (pd.Series([1, 2]), [1, 2]),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
    ],
    ids=repr,
)
def test_values_of_other_libraries(lake, value, expected):
    assert lake.sql("SELECT ? AS v", [value]).rows() == [(expected,)]


@pytest.mark.parametrize(("dialect", "mark"), [("generic", "?"), ("mysql", "?"), ("postgresql", "$1")])
def test_text_stays_text_in_every_dialect(lake, dialect, mark):
    lake.sql(f"SET datafusion.sql_parser.dialect = '{dialect}'")
    for text in TEXTS:
        lake.sql(f"UPDATE stock SET item = {mark} WHERE id = 1", [text])
        assert lake.sql(f"SELECT id, item FROM stock WHERE item = {mark}", [text]).rows() == [(1, text)]


def test_a_parameter_stands_wherever_a_literal_can(lake):
    lake.sql("INSERT INTO stock VALUES ($id, $item), ($id + 1, $item)", {"id": 3, "item": "pin"})
    lake.sql("CALL sys.create_tag(?, ?, ?)", ["default.stock", "first", 1])
    lake.sql("ALTER TABLE stock SET ('owner' = ?)", ["o'neil"])
    lake.sql("COPY stock TO ?", ["it's.csv"])
    for sql, values, expected in [
        ("SELECT count(*) FROM stock VERSION AS OF ?", ["first"], 2),
        ("SELECT count(*) FROM stock VERSION AS OF ?", [2], 4),
        ("SELECT count(*) FROM stock TIMESTAMP AS OF ?", [datetime.now(UTC)], 4),
        ("SELECT count(*) FROM ?", ["it's.csv"], 4),
        ("SELECT id FROM stock ORDER BY id LIMIT ? OFFSET ?", [1, 2], 3),
        ("SELECT count(*) FROM stock WHERE id = ANY(?)", [[1, 4, 9]], 2),
        ("SELECT count(*) FROM stock WHERE id = ANY(?)", [[]], 0),
        ("SELECT value FROM `stock$options` WHERE key = ? -- why?", ["owner"], "o'neil"),
        ("SELECT 1 -?", [-1], 2),
        ("SELECT $1::STRING || '?'", [-1], "-1?"),
        ("SELECT ? / 2", [1.0], 0.5),
        ("SELECT isnan(?)", [math.nan], True),
        (
            "SELECT ? - ?",
            [datetime(2024, 3, 1), timedelta(days=1, microseconds=1)],
            datetime(2024, 2, 28, 23, 59, 59, 999999),
        ),
        ("SELECT ? + ?", [datetime(2000, 1, 1), timedelta(days=-365)], datetime(1999, 1, 1)),
    ]:
        assert lake.sql(sql, values).rows() == [(expected,)], sql


def test_a_parameter_prunes_as_a_literal_does(lake):
    plan = "EXPLAIN SELECT item FROM stock WHERE id = "
    assert lake.sql(plan + "?", [7]).rows() == lake.sql(plan + "7").rows()


@pytest.mark.parametrize(
    ("sql", "values", "message"),
    [
        ("SELECT ?, ?", [1], r"\$2 has no value"),
        ("DELETE FROM stock WHERE item <> '?'", ["nut"], r"has no parameter \$1"),
        ("SELECT $a", {"a": 1, "b": 2}, r"has no parameter \$b"),
        ("SELECT ?, $1", [1], "cannot mix"),
        ("DELETE FROM stock; SELECT ?", [1], "one statement"),
        ("CREATE VIEW v AS SELECT ?", [1], "takes no parameters"),
    ],
)
def test_parameters_that_do_not_match_change_nothing(lake, sql, values, message):
    with pytest.raises(paimon.InvalidRequestError, match=message):
        lake.sql(sql, values)
    assert len(lake.sql("FROM stock")) == 2


@pytest.mark.parametrize("values", ["ab", 1, [object()], [[1, "hunter2"]]])
def test_what_is_no_value_is_a_type_error(lake, values):
    with pytest.raises(TypeError) as raised:
        lake.sql("SELECT ?", values)
    assert "hunter2" not in str(raised.value)


def test_a_secret_parameter_is_in_no_error(lake):
    with pytest.raises(paimon.ParseError) as raised:
        lake.sql("CREATE CATALOG c WITH ('type' = 'mysql', 'password' ?)", ["hunter2"])
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("test", ["IN ?", "in (?)"])
def test_a_list_after_in_is_refused_with_what_to_write(lake, test):
    with pytest.raises(paimon.InvalidRequestError, match=r"write = ANY\(\?\)"):
        lake.sql(f"SELECT * FROM stock WHERE id {test}", [[1, 2]])


def test_numpy_times_of_any_unit_are_parameters(lake):
    values = [np.datetime64("2020-01-02"), np.datetime64("2020-01-02T03:04"), np.datetime64("NaT")]
    assert lake.sql("SELECT ?, ?, ?", values).rows() == [(date(2020, 1, 2), datetime(2020, 1, 2, 3, 4), None)]
