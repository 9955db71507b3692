"""Errors that reach users. Each message names the cause and what to do."""


class FarmError(Exception):
    """Something that a user or an operator can put right."""


class InvalidInputError(FarmError):
    """A request, an upload or a file that cannot be used as it is."""


class TooLargeError(InvalidInputError):
    """Input beyond a stated limit."""


class NotFoundError(FarmError):
    """No such build or artifact."""


class GoneError(NotFoundError):
    """The artifact was evicted or lost. The same request builds it again."""


class ConflictError(InvalidInputError):
    """Not possible as things stand."""


class AccessError(FarmError):
    """The token is missing, or does not allow this."""


class UnavailableError(FarmError):
    """Something that the farm depends on does not answer, or answers wrongly. Trying again may help."""


class QuotaError(UnavailableError):
    """The caller has too much waiting already."""


class DiskFullError(UnavailableError):
    """There is no room to store it."""
