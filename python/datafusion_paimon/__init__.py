"""Apache Paimon tables in Python, with no JVM.

`connect` opens a warehouse. Its `Connection` runs SQL and gives a `Result`, names frames for SQL to read,
opens a `Table` to write or follow, and starts a `Sync` in the background.
"""

from ._catalog import Catalog
from ._connection import Connection, connect
from ._native import VERSION as __version__
from ._result import Result, Stream
from ._sync import Progress, Sync, TargetState
from ._table import Change, Table
from .errors import (
    ConflictError,
    DataError,
    Error,
    InvalidRequestError,
    IoError,
    ParseError,
    ResourceError,
    UnknownOutcomeError,
    UnsupportedError,
)

__all__ = [
    "Catalog",
    "Change",
    "ConflictError",
    "Connection",
    "DataError",
    "Error",
    "InvalidRequestError",
    "IoError",
    "ParseError",
    "Progress",
    "ResourceError",
    "Result",
    "Stream",
    "Sync",
    "Table",
    "TargetState",
    "UnknownOutcomeError",
    "UnsupportedError",
    "__version__",
    "connect",
]
