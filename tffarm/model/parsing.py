"""Parsing user input into typed values, with error messages that name the field."""

import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from tffarm.errors import InvalidInputError

MAX_PROBLEMS = 10


def _printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("must hold no line breaks or control characters")
    return text


Word = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_printable)]
Line = Annotated[str, Field(min_length=1, max_length=4096), AfterValidator(_printable)]
Words = Annotated[list[Line], Field(max_length=2000)]


class RequestModel(BaseModel):
    """The base of the request models: frozen, with unknown fields refused and validation errors reworded."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @classmethod
    def parse(cls, fields: Mapping[str, object]) -> Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            problems = error.errors()[:MAX_PROBLEMS]
            raise InvalidInputError(" ".join(describe_problem(problem, cls) for problem in problems)) from error


def matching(pattern: str, advice: str) -> AfterValidator:
    """Return a validator that requires the pattern. Pydantic's `pattern` would show the user a regular expression."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text[:100]!r} will not do; {advice}")
        return text

    return AfterValidator(check)


def parse_object(text: str | bytes, name: str, example: str = '{"tensorflow": "2.19.1"}') -> dict[str, Any]:
    """Parse a JSON object. `name` is the subject of any error message, such as "The request"."""
    if not text.strip():
        raise InvalidInputError(f"{name} is empty. Send a JSON object, such as {example}.")
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"{name} is not valid JSON: {error}.") from error
    if not isinstance(fields, dict):
        raise InvalidInputError(f"{name} must be a JSON object, such as {example}.")
    return fields


def describe_problem(problem: ErrorDetails, owner: type[BaseModel] | None = None) -> str:
    """Return a sentence for one validation error. `owner` is the model being validated, whose fields it may list."""
    field = ".".join(map(str, problem["loc"]))
    match problem["type"]:
        case "extra_forbidden" if owner:
            return f"`{field}` is not a field. The fields are {', '.join(owner.model_fields)}."
        case "missing":
            return f"`{field}` is required."
        case "string_type" if type(problem["input"]) in (int, float):
            return f"`{field}` must be in quotes: as a number, 2.20 would mean 2.2."
        case "list_type" if isinstance(problem["input"], dict):
            return f"`{field}` must be a list. In TOML, start each entry with [[{problem['loc'][-1]}]]."
        case _:
            message = problem["msg"].removeprefix("Value error, ")
            return f"`{field}`: {message}." if field else f"In the request, {message}."


def split_list(text: str) -> list[str]:
    """Split a list that a user typed with commas, spaces or both."""
    return text.replace(",", " ").split()
