"""Opening the journal and the BuildContext of each attempt, and stopping them all when the worker stops."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Condition

from tffarm.disk.tools import Tools
from tffarm.farm.catalog import FarmCatalog
from tffarm.farm.instance import Farm
from tffarm.farm.uploads import open_upload
from tffarm.model.plan import Plan
from tffarm.targets.index import Index
from tffarm_worker.context.build import BuildContext
from tffarm_worker.context.failures import WorkerLeavingError
from tffarm_worker.context.journal import Journal
from tffarm_worker.context.object_store import ObjectStore
from tffarm_worker.context.sandboxes import Sandboxes
from tffarm_worker.context.tools import BuildTools
from tffarm_worker.sandboxes.choice import sandbox_spec, shared_tools
from tffarm_worker.sandboxes.sandbox import Backend
from tffarm_worker.service.idle import IdleJobs
from tffarm_worker.service.nvidia_images import NvidiaImage
from tffarm_worker.service.stages import Stages


class Contexts:
    """Opens journals and build contexts, and keeps track of those that are open."""

    def __init__(self, farm: Farm, backend: Backend, tools: Tools, scratch: Path, idle_jobs: IdleJobs) -> None:
        self._farm = farm
        self._settings = farm.settings
        self._blobs = farm.blobs
        self._open_upload = partial(open_upload, farm)
        self._database = farm.database
        self._catalog = FarmCatalog(farm.settings, farm.database, farm.blobs)
        self._backend = backend
        self._scratch = scratch
        self._idle_jobs = idle_jobs
        self._index = Index(farm.settings.index_url, tools)
        self._tools_in_use = {tools}
        self._changed = Condition()
        self._journals: set[Journal] = set()
        self._is_stopped = False

    @contextmanager
    def journal(self) -> Iterator[Journal]:
        """Yield a new journal. After `stop_all`, it is already stopped."""
        journal = Journal(sandbox=self._backend.name, max_log_size=self._settings.max_log_size)
        with self._changed:
            self._journals.add(journal)
            if self._is_stopped:
                journal.stop(WorkerLeavingError())
        try:
            yield journal
        finally:
            with self._changed:
                self._journals.remove(journal)
                self._changed.notify_all()

    @contextmanager
    def open(self, label: str, journal: Journal, plan: Plan) -> Iterator[BuildContext]:
        """Yield a context for this plan. `label` is its build's id, which names its folder and its containers."""
        tools = shared_tools(self._settings)
        image, image_digests = self._image_of(plan, journal)
        with ExitStack() as stack:
            self._tools_in_use.add(tools)
            stack.callback(self._tools_in_use.remove, tools)
            scratch = stack.enter_context(TemporaryDirectory(prefix=f"{label}-", dir=self._scratch))
            yield BuildContext(
                plan=plan,
                journal=journal,
                scratch=Path(scratch),
                settings=self._settings,
                tools=BuildTools(
                    folder=tools,
                    index=self._index,
                    conda_channel=self._settings.conda_channel,
                    open_upload=self._open_upload,
                    open_blob=self._blobs.open,
                    backend=self._backend,
                    journal=journal,
                    solved=[*plan.solved, *(plan.cuda.solved.values() if plan.cuda else ())],
                ),
                blobs=self._blobs,
                objects=stack.enter_context(ObjectStore(self._farm, label, journal)),
                sandboxes=Sandboxes(
                    backend=self._backend,
                    default_spec=sandbox_spec(self._settings, image),
                    image_digests=image_digests,
                    label=label,
                    journal=journal,
                    scratch=Path(scratch),
                    is_for_upload=bool(plan.target.upload),
                    has_public_tensorflow=plan.target.is_on_pypi or bool(plan.target.conda_build),
                ),
                catalog=self._catalog,
                stage=Stages(self._database, label).outputs_of,
                later=partial(self._idle_jobs.add, plan),
            )

    @contextmanager
    def open_for_idle_job(self, plan: Plan) -> Iterator[BuildContext]:
        with self.journal() as journal, self.open("idle", journal, plan) as context:
            yield context

    def _image_of(self, plan: Plan, journal: Journal) -> tuple[str | None, dict[str, str]]:
        """Return the id of the image that the plan runs in, and its digest by name. A re-check only reads files."""
        if not plan.cuda or plan.recheck:
            return None, {}
        if name := plan.cuda.nvidia_image:
            return NvidiaImage(
                name, plan.cuda.version, self._settings, self._database, self._backend, journal
            ).provide()
        return plan.cuda.image, {}

    def keep_tools(self) -> None:
        """Mark the tools of every open context as recently used, so that none is evicted during a long build."""
        for tools in list(self._tools_in_use):
            tools.touch_used()

    def stop_all(self) -> None:
        """Stop the work of every journal, including those opened later."""
        with self._changed:
            self._is_stopped = True
            journals = list(self._journals)
        for journal in journals:
            journal.stop(WorkerLeavingError())

    def wait_until_closed(self, timeout: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._journals, timeout)
