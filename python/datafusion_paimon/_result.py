"""The rows of a statement. Other libraries take them by Arrow's PyCapsule interface."""

from __future__ import annotations

from collections.abc import Iterator
from html import escape
from typing import TYPE_CHECKING, Any

from . import _native

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

_SHOWN_ROWS = 20


class Result:
    """Rows in memory, which can be read any number of times."""

    def __init__(self, batches: _native.Batches) -> None:
        self._batches = batches

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return self._batches.columns()

    def to_arrow(self) -> pyarrow.Table:
        """A pyarrow table. Its text is copied, because pyarrow cannot filter, sort or join string views."""
        import pyarrow

        table = pyarrow.table(self)
        return table.cast(pyarrow.schema(map(_without_views, table.schema)))

    def to_pandas(self) -> pandas.DataFrame:
        """A frame with Arrow's types, since NumPy's would round the integers of a column that has a NULL."""
        import pandas
        import pyarrow

        def dtype(kind: pyarrow.DataType) -> pandas.ArrowDtype | None:
            # pandas cannot print Arrow's intervals, and without a type it makes them its own DateOffsets.
            return None if pyarrow.types.is_interval(kind) else pandas.ArrowDtype(kind)

        # pyarrow would give all columns of one name the type of the last.
        numbered = self.to_arrow().rename_columns([str(place) for place in range(len(self.columns))])
        frame: pandas.DataFrame = numbered.to_pandas(types_mapper=dtype)
        frame.columns = pandas.Index(self.columns)
        return frame

    def to_polars(self) -> polars.DataFrame:
        """The rows as a polars frame."""
        import polars

        return polars.DataFrame(self)

    def rows(self) -> list[tuple[Any, ...]]:
        """The rows as tuples of Python values."""
        return list(self)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        import pyarrow

        for batch in pyarrow.table(self).to_batches():
            yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)

    def __len__(self) -> int:
        return len(self._batches)

    def __arrow_c_schema__(self) -> object:
        return self._batches.schema_capsule()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._batches.stream_capsule()

    def __repr__(self) -> str:
        return f"{self._batches.text(_SHOWN_ROWS)}\n{self._count()}" if self.columns else "Done"

    def _repr_html_(self) -> str | None:
        if not self.columns:
            return None
        head = _html_row("th", self.columns)
        body = "".join(_html_row("td", cells) for cells in self._batches.cells(_SHOWN_ROWS))
        return f"<table><thead>{head}</thead><tbody>{body}</tbody></table><small>{self._count()}</small>"

    def _count(self) -> str:
        if len(self) > _SHOWN_ROWS:
            return f"The first {_SHOWN_ROWS} of {len(self):,} rows"
        return "1 row" if len(self) == 1 else f"{len(self)} rows"


class Stream:
    """Rows that are computed as they are read, and can be read once. Iterating gives a `Result` for each batch."""

    def __init__(self, stream: _native.Stream) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[Result]:
        return map(Result, iter(self._stream.claim().next, None))

    def __arrow_c_schema__(self) -> object:
        return self._stream.schema_capsule()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._stream.stream_capsule()


def _without_views(field: pyarrow.Field) -> pyarrow.Field:
    import pyarrow
    from pyarrow import types

    kind = field.type
    if types.is_string_view(kind):
        kind = pyarrow.large_string()
    elif types.is_binary_view(kind):
        kind = pyarrow.large_binary()
    elif types.is_struct(kind):
        kind = pyarrow.struct(map(_without_views, kind))
    elif types.is_map(kind):
        kind = pyarrow.map_(_without_views(kind.key_field), _without_views(kind.item_field))
    elif types.is_list(kind):
        kind = pyarrow.list_(_without_views(kind.value_field))
    elif types.is_large_list(kind) or types.is_fixed_size_list(kind):
        kind = pyarrow.large_list(_without_views(kind.value_field))
    return field.with_type(kind)


def _html_row(tag: str, cells: list[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
