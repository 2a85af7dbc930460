"""Random expressions of a given kind. None of them can fail, and each has one right value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random

from schema import LITERALS, Column, Kind

COMPARISONS = ["=", "=", "=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"]
NUMBERS = [Kind.INT, Kind.FLOAT, Kind.DECIMAL]


@dataclass
class Scope:
    """The columns of the query's own FROM, and of the queries around it."""

    own: list[Column]
    outer: list[Column] = field(default_factory=list)
    allows_subqueries: bool = True


class Expressions:
    """`budget` is how many more operators and subqueries the statement may get."""

    def __init__(self, dice: Random, budget: int) -> None:
        self.dice, self.budget = dice, budget

    def subquery(self, kinds: Sequence[Kind], scope: Scope) -> str:
        raise NotImplementedError

    def scalar_subquery(self, kind: Kind, scope: Scope) -> str:
        raise NotImplementedError

    def spends(self, chance: float, cost: int = 1) -> bool:
        if self.budget < cost or self.dice.random() >= chance:
            return False
        self.budget -= cost
        return True

    def one_of(self, *makers: Callable[[], str]) -> str:
        return self.dice.choice(makers)()

    def kind_in(self, scope: Scope) -> Kind:
        return self.dice.choice(scope.own).kind if scope.own else Kind.INT

    def literal(self, kind: Kind) -> str:
        if self.dice.random() < 0.08:
            return f"CAST(NULL AS {kind.value})"
        return f"({self.dice.choice(LITERALS[kind])})"

    def leaf(self, kind: Kind, scope: Scope) -> str:
        columns = scope.outer if scope.outer and self.dice.random() < 0.2 else scope.own
        names = [column.name for column in columns if column.kind == kind]
        return self.dice.choice(names) if names and self.dice.random() < 0.8 else self.literal(kind)

    def value(self, kind: Kind, scope: Scope) -> str:
        if kind == Kind.BOOL and self.spends(0.7):
            return self.condition(scope)
        if scope.allows_subqueries and self.spends(0.08, 2):
            return self.scalar_subquery(kind, scope)
        if not self.spends(0.3):
            return self.leaf(kind, scope)
        return self.dice.choice([self._choice, self._operation])(kind, scope)

    def _choice(self, kind: Kind, scope: Scope) -> str:
        def same() -> str:
            return self.value(kind, scope)

        other = self.kind_in(scope)
        return self.one_of(
            lambda: f"coalesce({same()}, {same()})",
            lambda: f"nullif({same()}, {same()})",
            lambda: f"{self.dice.choice(['greatest', 'least'])}({same()}, {same()})",
            lambda: f"CASE WHEN {self.condition(scope)} THEN {same()} END",
            lambda: f"CASE WHEN {self.condition(scope)} THEN {same()} ELSE {same()} END",
            lambda: f"CASE {self.value(other, scope)} WHEN {self.value(other, scope)} THEN {same()} ELSE {same()} END",
        )

    def _operation(self, kind: Kind, scope: Scope) -> str:
        def of(kind: Kind) -> str:
            return self.value(kind, scope)

        pick = self.dice.choice
        match kind:
            case Kind.INT:
                return self.one_of(
                    lambda: f"({of(kind)} {pick('+-*&|')} {of(kind)})",
                    lambda: f"({of(kind)} % {pick('123')})",
                    lambda: f"{pick(['-', 'abs'])}({of(kind)})",
                    lambda: f"length({of(Kind.TEXT)})",
                    lambda: f"year({of(Kind.MOMENT)})",
                    lambda: f"CAST({of(Kind.BOOL)} AS INT)",
                )
            case Kind.FLOAT:
                return self.one_of(
                    lambda: f"({of(kind)} {pick('+-*')} {of(pick(NUMBERS))})",
                    lambda: f"{pick(['-', 'abs'])}({of(kind)})",
                    lambda: f"CAST({of(pick(NUMBERS))} AS DOUBLE)",
                    lambda: f"coalesce({of(kind)}, {of(pick(NUMBERS))})",
                )
            case Kind.DECIMAL:
                return self.one_of(
                    lambda: f"({of(kind)} {pick('+-')} {of(pick([Kind.INT, kind]))})",
                    lambda: f"({of(kind)} % 1)",
                    lambda: f"-({of(kind)})",
                    lambda: f"CAST({of(kind)} AS DECIMAL(14, {pick('013')}))",
                )
            case Kind.TEXT:
                return self.one_of(
                    lambda: f"({of(kind)} || {of(kind)})",
                    lambda: f"{pick(['upper', 'lower'])}({of(kind)})",
                    lambda: f"CAST({of(Kind.INT)} AS VARCHAR)",
                )
            case Kind.MOMENT:
                return self.one_of(
                    lambda: f"CAST({of(kind)} AS DATE)",
                    lambda: f"({of(kind)} - INTERVAL '1' DAY)",
                    lambda: f"date_trunc('{pick(['year', 'month', 'day'])}', {of(kind)})",
                )
        return self.leaf(kind, scope)

    def condition(self, scope: Scope) -> str:
        if self.spends(0.3):
            return self.one_of(
                lambda: f"({self.condition(scope)} AND {self.condition(scope)})",
                lambda: f"({self.condition(scope)} OR {self.condition(scope)})",
                lambda: f"(NOT {self.condition(scope)})",
                lambda: (
                    f"({self.condition(scope)} IS {self._maybe_not()}{self.dice.choice(['TRUE', 'FALSE', 'NULL'])})"
                ),
            )
        if scope.allows_subqueries and self.spends(0.3, 2):
            return self._subquery_test(scope)
        return self._test(scope)

    def _maybe_not(self) -> str:
        return self.dice.choice(["", "NOT "])

    def _test(self, scope: Scope) -> str:
        kind = self.kind_in(scope)
        other = self.dice.choice(NUMBERS) if kind in NUMBERS and self.dice.random() < 0.2 else kind
        subject = self.value(kind, scope)

        def compared() -> str:
            return f"({subject} {self.dice.choice(COMPARISONS)} {self.value(other, scope)})"

        def listed() -> str:
            items = (
                self.leaf(kind, scope if self.dice.random() < 0.2 else Scope([]))
                for _ in range(self.dice.randint(1, 5))
            )
            return f"({subject} {self._maybe_not()}IN ({', '.join(items)}))"

        def twice() -> str:
            tests = [self.one_of(compared, listed) for _ in range(2)]
            return "(" + self.dice.choice([" AND ", " OR "]).join(tests) + ")"

        if kind == Kind.TEXT and self.dice.random() < 0.3:
            return f"({subject} {self._maybe_not()}LIKE '{self.dice.choice(['%', 'a%', '%b', '_', 'a_b', 'ab'])}')"
        return self.one_of(
            compared,
            compared,
            compared,
            listed,
            twice,
            lambda: f"({subject} IS {self._maybe_not()}NULL)",
            lambda: f"({subject} {self._maybe_not()}BETWEEN {self.value(other, scope)} AND {self.value(kind, scope)})",
        )

    def _subquery_test(self, scope: Scope) -> str:
        kind = self.kind_in(scope)
        quantified = f"{self.dice.choice(COMPARISONS[2:8])} {self.dice.choice(['ANY', 'ALL'])}"
        operator = self.dice.choice(["IN", "NOT IN", "NOT IN", quantified])
        return self.one_of(
            lambda: f"({self._maybe_not()}EXISTS ({self.subquery([kind], scope)}))",
            lambda: f"({self.value(kind, scope)} {operator} ({self.subquery([kind], scope)}))",
        )

    def tie(self, left: Sequence[Column], right: Sequence[Column]) -> str | None:
        """A comparison of a column of each side, mostly one that a hash join can take."""
        pairs = [(one, other) for one in left for other in right if one.kind == other.kind]
        if not pairs:
            return None
        one, other = self.dice.choice(pairs)
        operator = "=" if self.dice.random() < 0.65 else self.dice.choice(COMPARISONS)
        return f"{one.name} {operator} {other.name}"

    def aggregate(self, kind: Kind, scope: Scope) -> str:
        """It reads a column of its own query, as it would otherwise belong to an outer one."""
        rows = Scope(scope.own, allows_subqueries=False)
        functions = ["min", "max"] + ["sum"] * 2 * (kind in NUMBERS) + ["count"] * 3 * (kind == Kind.INT)
        function = self.dice.choice(functions + ["bool_and", "bool_or"] * (kind == Kind.BOOL))
        argument = self.value(self.kind_in(rows) if function == "count" else kind, rows)
        if function == "sum" and kind == Kind.DECIMAL:
            # DuckDB would round the other values of a union to the scale of a sum.
            argument = f"CAST({argument} AS DECIMAL(14, 3))"
        if function == "count" and self.dice.random() < 0.4:
            argument = "*"
        elif self.dice.random() < 0.2:
            argument = f"DISTINCT {argument}"
        only = f" FILTER (WHERE {self.condition(rows)})" if self.spends(0.1) else ""
        return f"{function}({argument}){only}"
