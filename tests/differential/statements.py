"""Random queries and writes, built so that SQL allows each exactly one result."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from random import Random

from expressions import Expressions, Scope
from schema import Column, Kind, Table

JOINS = ["JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN", "CROSS JOIN"]
SET_OPERATIONS = ["UNION", "UNION ALL", "UNION ALL", "EXCEPT", "EXCEPT ALL", "INTERSECT", "INTERSECT ALL"]
# Derived tables take these too, so that one name means many things in a statement.
NAMES = ["id", "a", "b", "n", "f", "s"]
FRAMES = ["UNBOUNDED PRECEDING AND CURRENT ROW", "1 PRECEDING AND 1 FOLLOWING", "1 FOLLOWING AND UNBOUNDED FOLLOWING"]


@dataclass
class Statement:
    text: str
    # Of the result's columns, or of those of the table that it writes.
    kinds: list[Kind]
    # The columns whose values must come in the same order.
    ordered_by: Sequence[int] = ()
    writes: Table | None = None


def qualified(alias: str, columns: Sequence[Column]) -> list[Column]:
    return [Column(f"{alias}.{column.name}", column.kind) for column in columns]


class Statements(Expressions):
    def __init__(self, dice: Random, tables: list[Table]) -> None:
        super().__init__(dice, dice.choice([2, 4, 6, 9, 14]))
        self.tables, self.aliases = tables, 0

    def statement(self) -> Statement:
        if self.dice.random() < 0.12:
            return self._write(self.dice.choice(self.tables))
        kinds = self._kinds()
        text = self.query(kinds, [])
        if self.dice.random() < 0.6:
            return Statement(text, kinds)
        places = self.dice.sample(range(len(kinds)), self.dice.randint(1, len(kinds)))
        limit = self._limit() if len(places) == len(kinds) and self.dice.random() < 0.6 else ""
        return Statement(f"{text} {self._order(str(place + 1) for place in places)}{limit}", kinds, places)

    def _kinds(self) -> list[Kind]:
        columns = self.dice.choice(self.tables).columns
        return [self.dice.choice(columns).kind for _ in range(self.dice.randint(1, 3))]

    def _alias(self) -> str:
        self.aliases += 1
        return f"x{self.aliases}"

    def _order(self, keys: Iterable[str]) -> str:
        pick = self.dice.choice
        return "ORDER BY " + ", ".join(f"{key} {pick(['ASC', 'DESC'])} NULLS {pick(['FIRST', 'LAST'])}" for key in keys)

    def _limit(self) -> str:
        return f" LIMIT {self.dice.choice([0, 1, 1, 2, 2, 3, 4])}" + self.dice.choice(["", "", " OFFSET 1"])

    def query(self, kinds: Sequence[Kind], outer: list[Column], names: Sequence[str] = ()) -> str:
        names = names or self.dice.sample(NAMES, len(kinds))
        if self.spends(0.15, 2):
            left, right = self._inner(kinds, outer, names), self._inner(kinds, outer)
            return f"({left}) {self.dice.choice(SET_OPERATIONS)} ({right})"
        source, scope = self._rows(outer)
        grouping = ""
        if self.spends(0.3):
            items, grouping = self._grouped(kinds, scope)
        else:
            items = [self.value(kind, scope) for kind in kinds]
            if self.spends(0.12):
                items[0] = self._window(kinds[0], scope)
        distinct = "DISTINCT " * (self.dice.random() < 0.12)
        listed = ", ".join(f"{item} AS {name}" for item, name in zip(items, names, strict=True))
        return f"SELECT {distinct}{listed} {source}{grouping}"

    def _inner(self, kinds: Sequence[Kind], outer: list[Column], names: Sequence[str] = ()) -> str:
        text = self.query(kinds, outer, names)
        if self.spends(0.15):
            return f"{text} {self._order(str(place + 1) for place in range(len(kinds)))}{self._limit()}"
        return text

    def subquery(self, kinds: Sequence[Kind], scope: Scope) -> str:
        return self._inner(kinds, scope.own + scope.outer if self.dice.random() < 0.6 else [])

    def scalar_subquery(self, kind: Kind, scope: Scope) -> str:
        outer = scope.own + scope.outer if self.dice.random() < 0.6 else []
        keyed = [table for table in self.tables if table.is_keyed]
        if keyed and self.dice.random() < 0.25:
            table, alias = self.dice.choice(keyed), self._alias()
            value = self.value(kind, Scope(qualified(alias, table.columns), outer))
            return f"(SELECT {value} FROM {table.name} {alias} WHERE {alias}.id = {self.leaf(Kind.INT, Scope(outer))})"
        if self.dice.random() < 0.3:
            return f"({self.query([kind], outer)} {self._order(['1'])} LIMIT 1)"
        source, rows = self._rows(outer)
        return f"(SELECT {self.aggregate(kind, rows)} {source})"

    def _rows(self, outer: list[Column]) -> tuple[str, Scope]:
        source, columns = self._joined()
        scope = Scope(columns, outer)
        conditions = [self.tie(columns, outer) if self.dice.random() < 0.7 else None]
        conditions.append(self.condition(scope) if self.dice.random() < 0.5 else None)
        where = " AND ".join(filter(None, conditions))
        return f"FROM {source}" + (f" WHERE {where}" if where else ""), scope

    def _joined(self) -> tuple[str, list[Column]]:
        source, columns = self._relation()
        while self.spends(0.42):
            if self.dice.random() < 0.1:
                other, theirs = self._derived(columns)
                source += self.dice.choice([" CROSS JOIN LATERAL {}", " LEFT JOIN LATERAL {} ON true"]).format(other)
                columns = columns + theirs
                continue
            other, theirs = self._relation()
            join, both = self.dice.choice(JOINS), columns + theirs
            source = f"{source} {join} {other}"
            if join != "CROSS JOIN":
                conditions = [self.tie(columns, theirs) for _ in range(self.dice.choice([0, 1, 1, 1, 1, 2]))]
                if not any(conditions) or self.spends(0.25):
                    conditions.append(self.condition(Scope(both, allows_subqueries=join == "JOIN")))
                source += " ON " + " AND ".join(filter(None, conditions))
            columns = both
        return source, columns

    def _relation(self) -> tuple[str, list[Column]]:
        if self.spends(0.25):
            return self._derived([])
        table, alias = self.dice.choice(self.tables), self._alias()
        return f"{table.name} {alias}", qualified(alias, table.columns)

    def _derived(self, outer: list[Column]) -> tuple[str, list[Column]]:
        kinds, alias = self._kinds(), self._alias()
        names = self.dice.sample(NAMES, len(kinds))
        columns = [Column(name, kind) for name, kind in zip(names, kinds, strict=True)]
        return f"({self._inner(kinds, outer, names)}) {alias}", qualified(alias, columns)

    def _grouped(self, kinds: Sequence[Kind], scope: Scope) -> tuple[list[str], str]:
        keys = self.dice.sample(scope.own, min(len(scope.own), self.dice.choice([0, 1, 1, 2])))
        groups = Scope(keys, allows_subqueries=False)
        items = [self.aggregate(kind, scope) for kind in kinds]
        for place, kind in enumerate(kinds):
            if any(key.kind == kind for key in keys) and self.dice.random() < 0.6:
                items[place] = self.value(kind, groups)
        listed = ", ".join(key.name for key in keys)
        clause = (
            " GROUP BY " + self.dice.choice(["{}"] * 6 + ["ROLLUP ({})", "CUBE ({})"]).format(listed) if keys else ""
        )
        if self.spends(0.3):
            kind = self.kind_in(scope)
            clause += f" HAVING {self.aggregate(kind, scope)} {self.dice.choice(['>', '=', '<='])} {self.literal(kind)}"
        return items, clause

    def _window(self, kind: Kind, scope: Scope) -> str:
        """Where positions count, the order is by all columns, so that only equal rows tie."""
        rows = Scope(scope.own, allows_subqueries=False)
        names = [column.name for column in scope.own]
        partition = f"PARTITION BY {self.dice.choice(names)} " * self.dice.randint(0, 1)
        loose, total = self._order([self.dice.choice(names)]), self._order(self.dice.sample(names, len(names)))
        aggregate = self.aggregate(kind, rows).replace("(DISTINCT ", "(", 1)
        calls = [
            (aggregate, ""),
            (aggregate, loose),
            (aggregate, f"{total} ROWS BETWEEN {self.dice.choice(FRAMES)}"),
            (f"{self.dice.choice(['lag', 'lead', 'first_value', 'last_value'])}({self.value(kind, rows)})", total),
        ]
        if kind == Kind.INT:
            calls += [("rank()", loose), ("dense_rank()", loose), ("row_number()", total)]
        call, order = self.dice.choice(calls)
        return f"CAST({call} OVER ({partition}{order}) AS {kind.value})"

    def _write(self, table: Table) -> Statement:
        scope = Scope(qualified(table.name, table.columns))
        assignable = [column for column in table.columns if column.name in ("b", "f", "s", "ok", "us")]
        column = self.dice.choice(assignable)

        def assignment(scope: Scope) -> str:
            value = self.value(column.kind, scope)
            return f"{column.name} = {value}" + " % 7" * (column.kind == Kind.INT)

        def merge() -> str:
            alias = self._alias()
            keys = self._inner([Kind.INT, Kind.INT], [], ["id", "a"])
            source = (
                f"(SELECT id % 9 AS id, max(a) % 7 AS a FROM ({keys}) k WHERE id IS NOT NULL GROUP BY id % 9) {alias}"
            )
            both = Scope(scope.own + [Column(f"{alias}.a", Kind.INT)], allows_subqueries=False)
            required = {"n": "1"} if any(column.name == "n" for column in table.columns) else {}
            new = {"id": f"{alias}.id", "a": f"{alias}.a", **required}
            return (
                f"MERGE INTO {table.name} USING {source} ON {table.name}.id = {alias}.id"
                f" WHEN MATCHED AND {self.condition(both)} THEN DELETE WHEN MATCHED THEN UPDATE SET {assignment(both)}"
                f" WHEN NOT MATCHED THEN INSERT ({', '.join(new)}) VALUES ({', '.join(new.values())})"
            )

        text = self.one_of(
            lambda: f"DELETE FROM {table.name} WHERE {self.condition(scope)} AND {self.condition(scope)}",
            lambda: f"UPDATE {table.name} SET {assignment(scope)} WHERE {self.condition(scope)}",
            lambda: f"UPDATE {table.name} SET {assignment(scope)}",
            merge,
        )
        return Statement(text, [column.kind for column in table.columns], writes=table)
