import json
import threading
from pathlib import Path

import pytest

import datafusion_paimon as paimon

EVENTS = "CREATE CATALOG events WITH ('type' = 'files', 'path' = 'examples/tour', 'format' = 'canal-json')"
MIRROR = "CREATE DATABASE IF NOT EXISTS shop AS DATABASE events.shop INCLUDING ALL TABLES"


@pytest.fixture
def lake(lake):
    lake.sql(f"{EVENTS}; SET 'execution.checkpointing.interval' = '100 ms'")
    return lake


def add_product(id):
    first = next(line for line in sorted(Path("examples/tour").iterdir())[0].open() if '"products"' in line)
    message = json.loads(first) | {"es": 2_000_000_000_000, "ts": 2_000_000_000_000}
    message["data"] = [message["data"][0] | {"id": id}]
    Path("examples/tour/later.jsonl").write_text(json.dumps(message) + "\n")


def test_the_tour_runs(folder):
    days = paimon.connect("warehouse").sql(Path("examples/tour.sql").read_text())
    assert sum(items for _, _, items in days) == 50101


def test_a_batch_sync_ends_with_a_report(lake):
    sync = lake.sync(MIRROR)
    assert [row[:2] for row in sync.wait()] == [("shop.orders", 7), ("shop.products", 4)]
    assert (sync.running, sync.progress()) == (False, None)
    assert {name: it[:3] for name, it in sync.states().items()} == {
        "shop.orders": ("current", None, 7),
        "shop.products": ("current", None, 4),
    }


def test_a_stream_catches_up_beside_queries_and_leaves_the_mode_alone(lake):
    with lake.sync(MIRROR, streaming=True) as sync:
        sync.catch_up(60)
        assert len(lake.sql("FROM shop.orders")) == 3
        add_product("77")
        sync.catch_up(60)
        assert len(lake.sql("SELECT * FROM shop.products WHERE id = 77")) == 1
        assert sync.running and sync.progress().changes == 12
        assert lake.sql("SELECT DISTINCT running FROM sys.syncs").rows() == [(True,)]
        with pytest.raises(TimeoutError):
            sync.wait(0.1)
    assert not sync.running
    assert [row[1] for row in lake.sql(MIRROR)] == [0, 0]


def test_a_wait_shows_progress(lake, capsys):
    sync = lake.sync(MIRROR, streaming=True)
    sync.catch_up(60, progress=False)
    assert capsys.readouterr().err == ""
    shown = ""
    while "11 committed" not in shown:
        with pytest.raises(TimeoutError):
            sync.wait(1)
        shown = capsys.readouterr().err
        assert "Syncing" in shown
    threading.Timer(0.1, sync.stop).start()
    assert len(sync.wait()) == 2


def test_a_table_that_stops_fails_the_wait_with_its_reason(lake):
    with lake.sync(MIRROR, streaming=True) as sync:
        sync.catch_up(60)
        add_product("seven")
        with pytest.raises(paimon.DataError, match="shop.products has stopped.*seven"):
            sync.catch_up(60)
        assert sync.states()["shop.products"].state == "stopped"
        with pytest.raises(paimon.DataError, match="shop.products is stopped"):
            sync.stop()


@pytest.mark.parametrize(
    ("sql", "message"), [(MIRROR.replace("events", "nowhere"), "nowhere"), (f"SELECT 1; {MIRROR}", "one statement")]
)
def test_a_sync_that_cannot_start_raises_at_once(lake, sql, message, caplog):
    with pytest.raises(paimon.InvalidRequestError, match=message):
        lake.sync(sql, streaming=True)
    assert not caplog.records


def test_the_end_of_the_interpreter_commits_a_stream(lake, program):
    process = program(f"""
        lake.sql({EVENTS!r} + "; SET 'execution.checkpointing.interval' = '1 h'")
        sync = lake.sync({MIRROR!r}, streaming=True)
        while sync.progress().changes < 11:
            pass
    """)
    assert (process.communicate(), process.returncode) == (("", ""), 0)
    assert len(lake.sql("FROM shop.orders")) == 3
