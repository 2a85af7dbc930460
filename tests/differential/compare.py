"""Runs generated statements in paimon-cli and in DuckDB, and reports where they differ.

Each round makes four small tables (schema.py) and runs queries and writes on them (statements.py,
expressions.py) in both engines (engines.py). A round depends only on its number, so `--first 17
--rounds 1` repeats round 17, and `--script` prints its SQL up to each difference.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path
from random import Random

from engines import Failed, Reference, Row, Shell, rows_of
from schema import make_world
from statements import Statement, Statements

STATEMENTS_IN_A_ROUND = 100
# The subqueries that the manual says are refused.
REFUSALS = ["must be tied to the outer row by equality", "cannot read its outer row within"]


def outcome(engine: Reference | Shell, statement: Statement) -> tuple[list[Row], list[Row]]:
    """The rows in any order, and the values that must come in order."""
    lines = engine.run(statement.text)
    if statement.writes:
        lines = engine.run(f"SELECT * FROM {statement.writes.name}")
    rows = rows_of(lines, statement.kinds)
    return sorted(rows), [tuple(row[place] for place in statement.ordered_by) for row in rows if statement.ordered_by]


def judge(reference: Reference, shell: Shell, statement: Statement) -> tuple[str, str]:
    """A verdict and its details. Both engines keep a write, or neither does."""
    reference.run("BEGIN")
    try:
        expected = outcome(reference, statement)
    except Failed:
        reference.run("ROLLBACK")
        return "refused by DuckDB", ""
    try:
        actual = outcome(shell, statement)
    except Failed as error:
        reference.run("ROLLBACK")
        return (
            ("refused as documented", "") if any(words in str(error) for words in REFUSALS) else ("failed", str(error))
        )
    reference.run("COMMIT")
    return ("same", "") if actual == expected else ("wrong", f"expected {expected}\nactual   {actual}")


def run_round(program: Path, number: int, prints_script: bool) -> Counter[str]:
    dice = Random(number)
    world, verdicts = make_world(dice), Counter[str]()
    script = world.settings + [ours for ours, _ in world.setup]
    with tempfile.TemporaryDirectory() as warehouse:
        reference, shell = Reference(), Shell(program, Path(warehouse), world.settings)
        try:
            for ours, theirs in world.setup:
                shell.run(ours)
                reference.run(theirs)
            for _ in range(STATEMENTS_IN_A_ROUND):
                statement = Statements(dice, world.tables).statement()
                verdict, details = judge(reference, shell, statement)
                verdicts[verdict] += 1
                if details:
                    before = "".join(f"{line};\n" for line in script) * prints_script
                    print(f"-- round {number}: {verdict}\n{before}{statement.text};\n{details.strip()}\n", flush=True)
                if statement.writes and verdict == "wrong":
                    break
                if statement.writes and verdict == "same":
                    script.append(statement.text)
        finally:
            shell.close()
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="paimon-cli")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=5, help=f"of {STATEMENTS_IN_A_ROUND} statements each")
    parser.add_argument("--script", action="store_true")
    options = parser.parse_args()
    verdicts = Counter[str]()
    for number in range(options.first, options.first + options.rounds):
        verdicts += run_round(options.program, number, options.script)
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    mostly_compared = verdicts["same"] > 0.8 * verdicts.total()
    return 0 if mostly_compared and not verdicts["wrong"] and not verdicts["failed"] else 1


if __name__ == "__main__":
    sys.exit(main())
