"""Compares paimon-cli with delta-rs, DuckDB and paimon-rust, each with its default settings.

Needs the packages in requirements.txt. It prints a Markdown table, and fails if two engines
answer a query differently.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb
from engines import DeltaRs, DuckDb, Engine, Ours, PaimonRust

# The key of the row numbered n.
KEYS = {"Dense": "n", "Sparse": "(hash(n) // 2)::BIGINT", "Text": "md5('key ' || n)"}
LARGE_UPSERTS = 4
SMALL_UPSERTS = 20
SMALL_ROWS = 1000
QUERY_RUNS = 3
# Each query needs the values of its columns, so that no statistics can answer it.
SCAN_ALL = (
    "SELECT sum(CASE WHEN k > {key} THEN 1 END), sum(account), sum(cents), sum(items), "
    "sum(CASE WHEN rate > 50 THEN 1 END), sum(length(region)), max(substr(token, 3, 6)), sum(batch) FROM t"
)

# For each work, each engine's figure in every round.
Figures = defaultdict[str, defaultdict[str, list[float]]]


@dataclass
class Workload:
    writes: dict[str, list[Path]]
    queries: dict[str, str]


def generate(folder: Path, key: str, rows: int) -> Workload:
    def batch(number: int, size: int) -> Path:
        def below(bound: int) -> str:
            return f"(hash(n, {number}, {bound}) % {bound})"

        path = folder / f"batch-{number}.parquet"
        duckdb.sql(f"""COPY (
            SELECT {key} AS k, {below(10**6)}::BIGINT AS account, {below(10**5)}::BIGINT AS cents,
                {below(40)}::INT AS items, {below(10**4)} / 100 AS rate, 'region ' || {below(9)} AS region,
                md5(n || ' of {number}') AS token, {number}::BIGINT AS batch
            FROM range({rows}) AS numbers(n) ORDER BY hash(n * 31 + {number}) LIMIT {size}
        ) TO '{path}'""")
        return path

    large = [batch(1 + number, rows // 10) for number in range(LARGE_UPSERTS)]
    small = [batch(1 + LARGE_UPSERTS + number, SMALL_ROWS) for number in range(SMALL_UPSERTS)]
    some_key = repr(duckdb.execute(f"SELECT {key} FROM (SELECT {rows // 2}::BIGINT AS n)").fetchall()[0][0])
    return Workload(
        writes={
            "load": [batch(0, rows)],
            f"{LARGE_UPSERTS} upserts of a tenth": large,
            f"{SMALL_UPSERTS} upserts of {SMALL_ROWS:,}": small,
        },
        queries={
            "scan 2 columns": "SELECT sum(cents), sum(items) FROM t",
            "scan all": SCAN_ALL.format(key=some_key),
            "count": "SELECT count(*) FROM t",
            "key lookup": f"SELECT token FROM t WHERE k = {some_key}",
        },
    )


@contextmanager
def timing(seconds: list[float]) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds.append(time.perf_counter() - start)


def measure(engine: Engine, workload: Workload, answers: dict[str, str]) -> dict[str, float]:
    figures: dict[str, float] = {}
    seconds: list[float] = []
    for work, batches in workload.writes.items():
        with timing(seconds):
            for rows in batches:
                (engine.load if work == "load" else engine.upsert)(rows)
        figures[work] = seconds.pop()
        if work == "load":
            figures["MB after the load"] = sum(path.stat().st_size for path in engine.folder.rglob("*")) / 1e6
    for work, sql in workload.queries.items():
        for _ in range(QUERY_RUNS):
            with timing(seconds):
                answer = engine.query(sql)
            if answer != answers.setdefault(work, answer):
                sys.exit(f"{type(engine).__name__} answers {answer} rather than {answers[work]} to: {sql}")
        figures[work] = min(seconds[-QUERY_RUNS:])
    return figures


def compare(binary: Path, kind: str, rows: int, rounds: int) -> Figures:
    figures: Figures = defaultdict(lambda: defaultdict(list))
    answers: dict[str, str] = {}
    engines: dict[str, Callable[[Path], Engine]] = {
        "Ours": lambda folder: Ours(folder, binary),
        "delta-rs": DeltaRs,
        "DuckDB": DuckDb,
        "paimon-rust": PaimonRust,
    }
    with tempfile.TemporaryDirectory() as inputs:
        workload = generate(Path(inputs), KEYS[kind], rows)
        for name, engine_in in list(engines.items()) * rounds:
            with tempfile.TemporaryDirectory() as folder:
                for work, figure in measure(engine_in(Path(folder)), workload, answers).items():
                    figures[work][name].append(figure)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="paimon-cli, built for release")
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--rounds", type=int, default=1, help="print the median of this many")
    parser.add_argument("--keys", nargs="+", choices=list(KEYS), default=list(KEYS))
    options = parser.parse_args()
    duckdb.sql("SET enable_progress_bar = false")
    print("| Seconds, unless named | Ours | delta-rs | DuckDB | paimon-rust |\n|---|--:|--:|--:|--:|")
    for kind in options.keys:
        for work, by_engine in compare(options.binary.resolve(), kind, options.rows, options.rounds).items():
            medians = map(statistics.median, by_engine.values())
            cells = [f"{median:.0f}" if median >= 100 else f"{median:#.3g}" for median in medians]
            print(f"| {kind} keys: {work} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
