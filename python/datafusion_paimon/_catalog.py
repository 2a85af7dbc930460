"""A catalog for the `datafusion` package."""

import sys
from typing import Any

from . import _native
from .errors import UnsupportedError


class Catalog:
    """What `datafusion.SessionContext.register_catalog_provider` takes. It is read-only there."""

    def __init__(self, session: _native.Session, name: str) -> None:
        self._session = session
        self._name = name

    def __datafusion_catalog_provider__(self, session: Any = None) -> object:
        # Another major version lays out the FFI's structs differently, so touching them could crash.
        theirs = getattr(sys.modules.get("datafusion"), "__version__", "unknown")
        major = _native.DATAFUSION_VERSION.split(".")[0]
        if theirs.split(".")[0] != major:
            raise UnsupportedError(
                f"datafusion-paimon {_native.VERSION} is built on DataFusion {_native.DATAFUSION_VERSION}, and does "
                f"not fit datafusion {theirs}: run pip install 'datafusion=={major}.*'"
            )
        codec = getattr(session, "__datafusion_logical_extension_codec__", lambda: session)()
        return self._session.catalog_capsule(self._name, codec)
