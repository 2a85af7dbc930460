"""The shell and DuckDB behind one interface, with their values in one spelling."""

import csv
import os
import select
import subprocess
import tempfile
from collections.abc import Sequence
from datetime import datetime, time
from decimal import Decimal
from pathlib import Path

import duckdb
from schema import Kind

Row = tuple[str, ...]
END = "end of the result"
PATIENCE_SECONDS = 120


class Failed(Exception):
    pass


def spelt(cell: str, kind: Kind) -> str:
    if cell == "":
        return "NULL"
    match kind:
        case Kind.INT | Kind.DECIMAL:
            return f"{(Decimal(cell) + 0).normalize():f}"
        case Kind.FLOAT:
            return repr(float(cell) + 0.0)
        case Kind.MOMENT:
            return datetime.fromisoformat(cell).isoformat()
        case Kind.TIME:
            return time.fromisoformat(cell).isoformat()
        case Kind.BOOL:
            return cell.lower()
    return cell


def rows_of(lines: Sequence[Sequence[str]], kinds: Sequence[Kind]) -> list[Row]:
    return [tuple(spelt(cell, kind) for cell, kind in zip(line or [""], kinds, strict=True)) for line in lines]


class Reference:
    """Its optimizer is off, as that has faults of its own."""

    def __init__(self) -> None:
        self.connection = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
        self.connection.execute("PRAGMA disable_optimizer")

    def run(self, text: str) -> list[list[str]]:
        try:
            rows = self.connection.execute(text).fetchall()
        except duckdb.Error as error:
            raise Failed(str(error)) from error
        return [["" if cell is None else str(cell) for cell in row] for row in rows]


class Shell:
    """One process for many statements. A failure ends it, and the next statement starts another."""

    def __init__(self, program: Path, warehouse: Path, settings: Sequence[str]) -> None:
        self.command = [str(program), "--warehouse", str(warehouse), "--format", "csv", "-q", "--rc", os.devnull]
        self.settings = "".join(f"{setting};\n" for setting in settings)
        self.process: subprocess.Popen[bytes] | None = None
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115

    def run(self, text: str) -> list[list[str]]:
        if self.process is None:
            self.errors.seek(self.errors.truncate(0))
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(self.command, stdin=pipe, stdout=pipe, stderr=self.errors, bufsize=0)
            text = self.settings + text
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(f"{text};\nSELECT '{END}' AS marker;\n".encode())
        output = b""
        while not output.endswith(f"{END}\n".encode()):
            is_ready = select.select([self.process.stdout], [], [], PATIENCE_SECONDS)[0]
            more = self.process.stdout.read(1 << 16) if is_ready else b""
            if not more:
                self.close()
                self.errors.seek(0)
                raise Failed(self.errors.read().decode() if is_ready else "it hangs")
            output += more
        return list(csv.reader(output.decode().splitlines()[:-2]))[1:]

    def close(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.communicate()
            self.process = None
