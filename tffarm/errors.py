"""Errors that users see. Each message names the cause and what to do, and `status` is the API's HTTP status."""

from pathlib import Path

HOW_TO_MAKE_ROOM = "The farm's operator can free some of it, or evict builds with `tffarm gc --max-size SIZE`."


class FarmError(Exception):
    """The base class of errors that a user or an operator can fix."""

    status = 500


class InvalidInputError(FarmError):
    """A request, an upload or a file that cannot be used as it is."""

    status = 422


class TooLargeError(InvalidInputError):
    """An input exceeds a documented limit."""

    status = 413


class NotFoundError(FarmError):
    """The build or artifact does not exist."""

    status = 404


class GoneError(NotFoundError):
    """The artifact was evicted or lost. The same request builds it again."""

    status = 410


class ConflictError(InvalidInputError):
    """The request conflicts with the current state, such as an existing file or a name that is taken."""

    status = 409


class AccessError(FarmError):
    """The token is missing, or its scope does not allow the request."""

    status = 403


class UnavailableError(FarmError):
    """The farm, or a service that it depends on, does not answer or answers wrongly. A retry may help."""

    status = 503


class OtherVersionError(UnavailableError):
    """A plan is another version's. This version would store a different result under its key."""

    def __init__(self) -> None:
        super().__init__("The build was planned by another version of tffarm. Submit it again.")


class QuotaError(UnavailableError):
    """The caller already has too many queued builds."""

    status = 429


class DiskFullError(UnavailableError):
    """The disk has too little free space to store the data."""

    status = 507


def error_for(status: int) -> type[FarmError]:
    """Return the error class for an HTTP error status from the API."""
    kinds = (AccessError, ConflictError, DiskFullError, GoneError, NotFoundError, QuotaError, TooLargeError)
    by_status: dict[int, type[FarmError]] = {401: AccessError, **{kind.status: kind for kind in kinds}}
    return by_status.get(status, InvalidInputError if 400 <= status < 500 else UnavailableError)


def describe_os_error(error: OSError) -> str:
    """Return a message for an OSError. For a path in an XDG folder, it names the variable that moves the folder."""
    if not (error.strerror and error.filename):
        return f"The system refused: {error.strerror or error}."
    sentence = f"Cannot use {error.filename}: {error.strerror}."
    folders = {".cache": "XDG_CACHE_HOME", ".config": "XDG_CONFIG_HOME", ".local": "XDG_DATA_HOME"}
    for folder, variable in folders.items():
        if folder in Path(str(error.filename)).parts:
            return f"{sentence} Set {variable} to a folder that you can write to."
    return sentence
