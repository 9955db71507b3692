"""What a link check found. The terminal, the API and the stored builds all hold this one report."""

from typing import Literal

from pydantic import BaseModel


class Finding(BaseModel, frozen=True):
    code: str
    severity: Literal["error", "warning", "note"]
    message: str
    fix: str


class Op(BaseModel, frozen=True):
    name: str
    devices: list[str]


class LoadTest(BaseModel, frozen=True):
    status: Literal["passed", "failed", "not-run"]
    reason: str | None = None
    ops: list[Op] = []


class LinkCheck(BaseModel, frozen=True):
    path: str
    verdict: Literal["pass", "warn", "fail"]
    findings: list[Finding]
    load_test: LoadTest
