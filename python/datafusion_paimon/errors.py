"""The exceptions, by what a program can do about them."""


class Error(Exception):
    """The base of all of this package's exceptions."""


class InvalidRequestError(Error):
    """The request names something that is not there, or asks for what a table does not allow."""


class ParseError(InvalidRequestError):
    """The SQL cannot be parsed."""


class UnsupportedError(Error):
    """The request needs a feature that this package lacks."""


class DataError(Error):
    """A value cannot be computed or stored, or a file or a source holds what it must not."""


class ConflictError(Error):
    """Another writer interfered. Nothing was committed, and the request can be made again."""


class IoError(Error):
    """A store, a catalog service or a source has failed, or cannot be reached."""


class UnknownOutcomeError(IoError):
    """The store did not say whether it took the commit. Only a write with a commit id is safe to repeat."""


class ResourceError(Error):
    """The limit of memory, or of disk space for spilling, was reached."""
