"""The values of a statement's parameters, as one row of Arrow."""

import sys
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any
from uuid import UUID

Parameters = Sequence[object] | Mapping[str, object]


def row_of(parameters: Parameters | None) -> object | None:
    """A stream whose columns have the parameters' names, or their numbers from 1."""
    if parameters is None:
        return None
    if isinstance(parameters, str | bytes) or not isinstance(parameters, Sequence | Mapping):
        raise TypeError("parameters are a list, a tuple or a dict: for one value, write [value]")
    if not parameters:
        return None
    import pyarrow

    columns = {}
    for name, value in parameters.items() if isinstance(parameters, Mapping) else enumerate(parameters, 1):
        try:
            columns[str(name)] = pyarrow.array([_plain(value)])
        except (pyarrow.ArrowException, OverflowError, TypeError):
            # pyarrow's message quotes the value, which may be a secret.
            raise TypeError(f"the parameter ${name} is a {type(value).__name__} that has no SQL type") from None
    capsule: object = pyarrow.table(columns).__arrow_c_stream__()
    return capsule


def _plain(value: Any) -> Any:
    """Replaces what pyarrow would refuse or round."""
    pandas = sys.modules.get("pandas")
    if pandas is not None:
        if value is pandas.NA or value is pandas.NaT:
            return None
        if isinstance(value, pandas.Timestamp) and value.nanosecond:
            import pyarrow

            return pyarrow.scalar(value, pyarrow.timestamp("ns", "UTC" if value.tz else None))
        if isinstance(value, pandas.Series):
            value = value.tolist()
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(value, numpy.datetime64 | numpy.timedelta64):
        # Python's own types end at microseconds, so a finer value would come as a bare number.
        return value if isinstance(value.item(), int) else value.item()
    if isinstance(value, list | tuple | set | frozenset | range):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return Decimal(value)
    return str(value) if isinstance(value, UUID) else value
