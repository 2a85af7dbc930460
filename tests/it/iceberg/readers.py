"""Reads a table with pyiceberg and with ClickHouse, and compares their rows with ours."""

import datetime
import json
import sys
import traceback
from pathlib import Path

import chdb
import pyarrow as pa
from pyiceberg.table import StaticTable


def plain(value):
    """Evens out how the engines hand the same value over."""
    if isinstance(value, dict):
        return [plain(item) for item in value.values()]
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    if isinstance(value, datetime.datetime):
        return value.replace(tzinfo=None)
    return value


def rows(table):
    return sorted(repr(plain(row)) for row in table.to_pylist())


def serve(folder, expected, condition):
    ours = pa.ipc.open_stream(expected).read_all()
    version = Path(folder, "metadata/version-hint.text").read_text()
    table = StaticTable.from_metadata(f"{folder}/metadata/v{version}.metadata.json")
    read = table.scan(row_filter=condition).to_arrow()
    assert (read.column_names, rows(read)) == (ours.column_names, rows(ours)), (
        f"pyiceberg read {rows(read)}, and we {rows(ours)}"
    )
    source = f"FROM icebergLocal('{folder}') WHERE {condition}"
    settings = "SETTINGS output_format_arrow_string_as_string = 0"
    read = chdb.query(f"SELECT * {source} {settings}", "ArrowTable")
    assert rows(read) == rows(ours), f"ClickHouse read {rows(read)}, and we {rows(ours)}"
    # It counts by the metadata alone.
    assert int(str(chdb.query(f"SELECT count() {source}", "CSV"))) == ours.num_rows


for line in sys.stdin:
    try:
        reply = {"result": serve(**json.loads(line))}
    except Exception:
        reply = {"error": traceback.format_exc()}
    print(json.dumps(reply))
