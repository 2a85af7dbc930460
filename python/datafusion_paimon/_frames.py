"""Frames of any library as Arrow streams."""

import sys
from typing import Any, Protocol


class Frame(Protocol):
    """A table of pandas, polars, pyarrow, DuckDB or DataFusion, or a result of this package."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


def stream_of(frame: Frame) -> object:
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(frame, pandas.DataFrame):
        frame = _with_index_as_columns(frame)
    polars = sys.modules.get("polars")
    if polars is not None and isinstance(frame, polars.DataFrame):
        import pyarrow

        # Arrow has no Int128, and of its libraries only pyarrow takes polars' layout of a column of only NULLs.
        frame = pyarrow.RecordBatchReader.from_stream(frame.cast({polars.Int128: polars.Decimal(38, 0)}))
    if not hasattr(frame, "__arrow_c_stream__"):
        raise TypeError(
            f"a {type(frame).__name__} is not a frame: collect it if it is lazy, or make one with pyarrow.table(…)"
        )
    return frame.__arrow_c_stream__()


def _with_index_as_columns(frame: Any) -> Any:
    """Left alone, pandas drops a named index of consecutive numbers, and exports an unnamed one with gaps."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return (frame.reset_index(named) if named else frame).reset_index(drop=True)
