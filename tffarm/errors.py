"""Errors that reach users. Each message names the cause and what to do, and `status` is the API's answer."""

from pathlib import Path

HOW_TO_MAKE_ROOM = "The farm's operator can free some of it, or evict builds with `tffarm gc --max-size SIZE`."


class FarmError(Exception):
    """Something that a user or an operator can put right."""

    status = 500


class InvalidInputError(FarmError):
    """A request, an upload or a file that cannot be used as it is."""

    status = 422


class TooLargeError(InvalidInputError):
    """Input beyond a stated limit."""

    status = 413


class NotFoundError(FarmError):
    """No such build or artifact."""

    status = 404


class GoneError(NotFoundError):
    """The artifact was evicted or lost. The same request builds it again."""

    status = 410


class ConflictError(InvalidInputError):
    """Not possible as things stand."""

    status = 409


class AccessError(FarmError):
    """The token is missing, or does not allow this."""

    status = 403


class UnavailableError(FarmError):
    """Something that the farm depends on does not answer, or answers wrongly. Trying again may help."""

    status = 503


class QuotaError(UnavailableError):
    """The caller has too much waiting already."""

    status = 429


class DiskFullError(UnavailableError):
    """There is no room to store it."""

    status = 507


def error_for(status: int) -> type[FarmError]:
    """The kind of error that a refusal by the API stands for."""
    kinds = (AccessError, ConflictError, DiskFullError, GoneError, NotFoundError, QuotaError, TooLargeError)
    by_status: dict[int, type[FarmError]] = {401: AccessError, **{kind.status: kind for kind in kinds}}
    return by_status.get(status, InvalidInputError if 400 <= status < 500 else UnavailableError)


def describe_os_error(error: OSError) -> str:
    """A sentence for the user of this machine, with the setting that moves the folder if it is one of the home's."""
    if not (error.strerror and error.filename):
        return f"The system refused: {error.strerror or error}."
    sentence = f"Cannot use {error.filename}: {error.strerror}."
    folders = {".cache": "XDG_CACHE_HOME", ".config": "XDG_CONFIG_HOME", ".local": "XDG_DATA_HOME"}
    for folder, variable in folders.items():
        if folder in Path(str(error.filename)).parts:
            return f"{sentence} Set {variable} to a folder that you can write to."
    return sentence
