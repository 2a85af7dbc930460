"""The tables of one round: they share column names, and their few values collide."""

from dataclasses import dataclass
from enum import Enum
from random import Random


class Kind(Enum):
    INT = "BIGINT"
    FLOAT = "DOUBLE"
    DECIMAL = "DECIMAL(12, 2)"
    TEXT = "VARCHAR"
    BOOL = "BOOLEAN"
    MOMENT = "TIMESTAMP(6)"
    TIME = "TIME"


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[Column]
    is_keyed: bool


def _typed(prefix: str, *texts: str) -> list[str]:
    return [f"{prefix} '{text}'" for text in texts]


INTS = ["-2", "0", "1", "1", "2", "2", "3", "5"]
FLOATS = [f"CAST('{x}' AS DOUBLE)" for x in ("0", "-0.0", "0.25", "1", "2", "-1.5", "NaN", "Infinity", "-Infinity")]
DECIMALS = [f"CAST('{x}' AS DECIMAL(9, 2))" for x in ("0", "0.25", "1", "1.25", "2", "-1.5", "250000")]
TEXTS = ["'a'", "'ab'", "'b'", "'B'", "'é'", "'a_b'"]
DATES = _typed("DATE", "2026-01-01", "2026-01-02", "1969-12-31", "9999-12-31", "1000-01-01")
MILLIS = _typed(
    "TIMESTAMP", "2026-01-01 00:00:00", "2026-01-01 00:00:00.001", "1969-12-31 23:59:59.999", "9999-12-31 00:00:00"
)
MICROS = MILLIS + _typed("TIMESTAMP", "2026-01-01 00:00:00.000001", "1969-12-31 23:59:59.999999", "2026-01-01 12:00:00")
TIMES = _typed("TIME", "00:00:00", "09:30:00", "09:30:00.001", "23:59:59")

LITERALS = {
    Kind.INT: INTS,
    Kind.FLOAT: FLOATS,
    Kind.DECIMAL: DECIMALS,
    Kind.TEXT: TEXTS,
    Kind.BOOL: ["true", "false"],
    Kind.MOMENT: DATES + MICROS,
    Kind.TIME: TIMES + _typed("TIME", "09:30:00.000001"),
}

# Each column's kind, stored type and values.
STORED = {
    "a": (Kind.INT, "INT", INTS),
    "b": (Kind.INT, "BIGINT", INTS),
    "n": (Kind.INT, "INT NOT NULL", INTS),
    "f": (Kind.FLOAT, "DOUBLE", FLOATS),
    "d": (Kind.DECIMAL, "DECIMAL(12, 2)", DECIMALS),
    "s": (Kind.TEXT, "VARCHAR", TEXTS),
    "ok": (Kind.BOOL, "BOOLEAN", LITERALS[Kind.BOOL]),
    "dt": (Kind.MOMENT, "DATE", DATES),
    "ms": (Kind.MOMENT, "TIMESTAMP(3)", MILLIS),
    "us": (Kind.MOMENT, "TIMESTAMP(6)", MICROS),
    "tm": (Kind.TIME, "TIME(3)", TIMES),
}

KEYED_OPTIONS = [
    "'bucket' = '1', 'write-only' = 'true'",
    "'bucket' = '2'",
    "'bucket' = '-1'",
    "'bucket' = '1', 'deletion-vectors.enabled' = 'true'",
]

# They make a few rows take the paths of many.
SETTINGS = [
    "SET datafusion.execution.target_partitions = 1",
    "SET datafusion.execution.target_partitions = 4",
    "SET datafusion.execution.batch_size = 2",
    "SET datafusion.optimizer.hash_join_single_partition_threshold = 0; "
    "SET datafusion.optimizer.hash_join_single_partition_threshold_rows = 0",
]


@dataclass
class World:
    tables: list[Table]
    settings: list[str]
    # Each statement as we and as the reference spell it.
    setup: list[tuple[str, str]]


def make_world(dice: Random) -> World:
    world = World([], [setting for setting in SETTINGS if dice.random() < 0.3], [])
    for number in range(4):
        names = ["id", "a", "b", *dice.sample(sorted(STORED.keys() - {"a", "b"}), 4)]
        dice.shuffle(names)
        columns = [Column(name, STORED[name][0] if name != "id" else Kind.INT) for name in names]
        table = Table(f"t{number}", columns, is_keyed=dice.random() < 0.6)
        world.tables.append(table)
        world.setup.append(_creation(dice, table))
        for _ in range(dice.choice([0, 1, 2, 2, 2, 3, 3, 3])):
            world.setup.append(_insertion(dice, table))
    return world


def _creation(dice: Random, table: Table) -> tuple[str, str]:
    key = "INT PRIMARY KEY" if table.is_keyed else "INT"
    columns = ", ".join(f"{c.name} {key if c.name == 'id' else STORED[c.name][1]}" for c in table.columns)
    create = f"CREATE TABLE {table.name} ({columns})"
    clause = f"WITH ({dice.choice(KEYED_OPTIONS)})" if table.is_keyed else dice.choice(["", "PARTITIONED BY (a)"])
    return f"{create} {clause}", create.replace("TIME(3)", "TIME").replace("TIMESTAMP(3)", "TIMESTAMP")


def _insertion(dice: Random, table: Table) -> tuple[str, str]:
    def cell(name: str) -> str:
        _, stored, values = STORED[name]
        return "NULL" if "NOT NULL" not in stored and dice.random() < 0.25 else dice.choice(values)

    keys = dice.sample(range(-1, 6), dice.randint(1, 5))
    rows = (", ".join(str(key) if c.name == "id" else cell(c.name) for c in table.columns) for key in keys)
    rest = f"INTO {table.name} VALUES " + ", ".join(f"({row})" for row in rows)
    return f"INSERT {rest}", f"INSERT {'OR REPLACE ' if table.is_keyed else ''}{rest}"
