"""Each engine's own way to load, upsert and query the table `t`, with its default settings.

Every call opens the table anew, so that nothing but the operating system's cache is warm.
"""

import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import deltalake
import duckdb
import pyarrow
import pyarrow.parquet
import pypaimon_rust.datafusion


class Engine(Protocol):
    folder: Path

    def load(self, rows: Path) -> None: ...

    def upsert(self, rows: Path) -> None: ...

    def query(self, sql: str) -> str:
        """Returns the one row of the result, with commas between its values."""


@dataclass
class Ours:
    """Alone among the engines, it pays for starting a process in each call."""

    folder: Path
    binary: Path

    def load(self, rows: Path) -> None:
        self.query(f"CREATE TABLE t (PRIMARY KEY (k)) AS SELECT * FROM '{rows}'")

    def upsert(self, rows: Path) -> None:
        self.query(f"INSERT INTO t SELECT * FROM '{rows}'")

    def query(self, sql: str) -> str:
        flags = ["--rc", "--quiet", "--format=csv", f"--warehouse={self.folder}", f"--command={sql}"]
        return subprocess.check_output([self.binary, *flags], text=True).strip().rpartition("\n")[2]


@dataclass
class DeltaRs:
    folder: Path

    def load(self, rows: Path) -> None:
        deltalake.write_deltalake(self.folder, pyarrow.parquet.read_table(rows))

    def upsert(self, rows: Path) -> None:
        changes, table = pyarrow.parquet.read_table(rows), deltalake.DeltaTable(self.folder)
        matched = table.merge(changes, predicate="old.k = new.k", target_alias="old", source_alias="new")
        matched.when_not_matched_insert_all().when_matched_update_all().execute()

    def query(self, sql: str) -> str:
        session = deltalake.QueryBuilder()
        session.register("t", deltalake.DeltaTable(self.folder))
        return only_row(pyarrow.table(session.execute(sql)).to_batches())


@dataclass
class DuckDb:
    """A database file. It has no primary key, since that index would slow every write."""

    folder: Path

    def load(self, rows: Path) -> None:
        self.query(f"CREATE TABLE t AS SELECT * FROM '{rows}'")

    def upsert(self, rows: Path) -> None:
        self.query(f"MERGE INTO t USING '{rows}' USING (k) WHEN MATCHED THEN UPDATE WHEN NOT MATCHED THEN INSERT")

    def query(self, sql: str) -> str:
        with duckdb.connect(self.folder / "t.duckdb") as database:
            database.execute("SET enable_progress_bar = false")
            return ",".join(map(str, database.execute(sql).fetchall()[0]))


@dataclass
class PaimonRust:
    """It cannot make a table from a query, and takes its input as one batch."""

    folder: Path

    def load(self, rows: Path) -> None:
        names = {"int32": "INT", "int64": "BIGINT", "double": "DOUBLE", "string": "STRING"}
        columns = ", ".join(f"{field.name} {names[str(field.type)]}" for field in pyarrow.parquet.read_schema(rows))
        self.session().sql(f"CREATE TABLE paimon.default.t ({columns}, PRIMARY KEY (k))")
        self.upsert(rows)

    def upsert(self, rows: Path) -> None:
        session = self.session()
        whole = pyarrow.parquet.read_table(rows).combine_chunks()
        session.register_batch("paimon.default.input", whole.to_batches()[0])
        session.sql("INSERT INTO paimon.default.t SELECT * FROM paimon.default.input")

    def query(self, sql: str) -> str:
        return only_row(self.session().sql(sql.replace(" FROM t", " FROM paimon.default.t")))

    def session(self) -> Any:
        session = pypaimon_rust.datafusion.SQLContext()
        session.register_catalog("paimon", {"warehouse": str(self.folder)})
        return session


def only_row(batches: Iterable[Any]) -> str:
    (row,) = [row for batch in batches for row in batch.to_pylist()]
    return ",".join(map(str, row.values()))
