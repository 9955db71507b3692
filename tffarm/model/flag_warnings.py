"""The warnings about a user's flags. They are apart from the parser, which sandboxes run without pydantic."""

from tffarm.linkcheck.report import Finding


def ignored_flag(flag: object, reason: str) -> Finding:
    return _warning("flag-ignored", f"{flag} has no effect: {reason}.")


def overridden_flag(message: str) -> Finding:
    return _warning("flag-overridden", message)


def _warning(code: str, message: str) -> Finding:
    return Finding(code=code, severity="warning", message=message, fix="Remove the flag.")
