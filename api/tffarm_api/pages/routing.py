"""The route class of the pages, which refuses cross-site forms and renders errors as pages."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException

from tffarm.errors import FarmError
from tffarm_api.pages.rendering import page
from tffarm_api.problems import describe_parameters


def page_router() -> APIRouter:
    return APIRouter(route_class=_PageRoute, include_in_schema=False)


def filled_fields(form: FormData) -> dict[str, str]:
    """Return the text fields that are not blank. A browser sends the blank ones too."""
    return {name: value.strip() for name, value in form.items() if isinstance(value, str) and value.strip()}


class _PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def page_handler(request: Request) -> Response:
            # RequestGuard has refused any foreign Origin. This covers a proxy or an extension that strips that header.
            if request.method == "POST" and request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
                return page(request, "refusal", 403, error="This farm takes no forms from other sites.")
            try:
                return await handler(request)
            except FarmError as error:
                return page(request, "refusal", error.status, error=str(error))
            except RequestValidationError as error:
                return page(request, "refusal", 422, error=describe_parameters(error))
            except HTTPException as error:
                if error.status_code == 401:
                    return _ask_for_token(request)
                return page(request, "refusal", error.status_code, error=error.detail)

        return page_handler


def _ask_for_token(request: Request) -> Response:
    if request.method == "POST":
        return page(request, "sign_in", 401, error="Sign in first, then send that again.", next="/")
    address = f"{request.url.path}?{request.url.query}" if request.url.query else request.url.path
    return page(request, "sign_in", 401, error=None, next=address)
