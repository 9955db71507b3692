"""The requirements that a project states only once its backend runs."""

from collections.abc import Iterable

from packaging.requirements import InvalidRequirement, Requirement

from tffarm.results import FailureKind
from tffarm_worker.context.failures import failed


def applicable(texts: Iterable[str], subject: str) -> list[str]:
    """Return the requirements that belong to no extra. `subject` starts the sentence that refuses one."""
    requirements = []
    for text in texts:
        try:
            requirement = Requirement(text)
        except InvalidRequirement as error:
            raise failed(FailureKind.DEPENDENCY, f"{subject} requires {text[:200]!r}, which is not valid.") from error
        if "extra" in str(requirement.marker):
            continue
        if requirement.url:
            message = f"{subject} requires {requirement.name} from an address, and the farm has only the package index."
            raise failed(FailureKind.DEPENDENCY, message)
        requirements.append(str(requirement))
    return requirements
