"""Answers each query on standard input with the seconds that its scan into pyarrow took, and its rows."""

import sys
import time

import pyarrow

import datafusion_paimon


def scan(warehouse: str, query: str) -> list[float]:
    start = time.perf_counter()
    table = pyarrow.table(datafusion_paimon.connect(warehouse).sql(query))
    return [time.perf_counter() - start, table.num_rows]


for line in sys.stdin:
    print(scan(sys.argv[1], line))
