"""For health checks. No token is needed."""

from fastapi import APIRouter

router = APIRouter(tags=["operations"])


@router.get("/healthz")
async def health() -> dict[str, str]:
    """The process is answering."""
    return {"status": "ok"}
