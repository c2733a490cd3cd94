"""Workers on other machines, through Dask distributed."""

import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from handsetlab.runtime.arguments import checked_fields
from handsetlab.runtime.errors import HandsetlabError, import_extra
from handsetlab.runtime.hashing import file_hash
from handsetlab.runtime.user_modules import forget, user_modules

# A scheduler that is there answers at once. A batch system may take a minute to start a worker.
CONNECT_S = 10
WAIT_FOR_WORKER_S = 60
_sources_last_used: dict[str, str] = {}


@checked_fields
@dataclass(frozen=True)
class Cluster:
    """A running Dask scheduler whose workers have handsetlab and see the same files as we do."""

    address: str
    """The address that `dask scheduler` printed."""

    @contextmanager
    def executor(self, shared: Any) -> Iterator[tuple[Executor, Any, int]]:
        """The cluster's executor, an argument that reaches tasks as `shared`, and the workers.

        `shared` travels to each worker once, however many tasks use it.
        """
        distributed = import_extra("distributed", "cluster", "--scheduler")
        try:
            client = distributed.Client(self.address, timeout=CONNECT_S, set_as_default=False)
        except (OSError, ValueError) as error:
            raise HandsetlabError(
                f"--scheduler {self.address}: no Dask scheduler answers there ({error}). Check the "
                "address that `dask scheduler` printed."
            ) from None
        with client:
            try:
                client.wait_for_workers(1, timeout=WAIT_FOR_WORKER_S)
                sources = {name: file_hash(module.file) for name, module in user_modules().items()}
                client.run(_forget_edited, sources)
                # As a task's result, unlike scattered data, it is made again if its worker dies.
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "Sending large graph")
                    sent = client.submit(Opaque(shared).get, pure=False)
                with _cancelled_without_workers(client, sent):
                    yield client.get_executor(pure=False), sent, sum(client.nthreads().values())
            except (distributed.KilledWorker, CancelledError, TimeoutError):
                raise HandsetlabError(
                    f"--scheduler {self.address}: the cluster could not finish the work. "
                    "Check its workers and run again."
                ) from None


def _forget_edited(sources: dict[str, str]) -> None:
    """On a worker: drop the modules that a user has edited since, and those beside them."""
    ours = user_modules()
    edited = [name for name in sources if _sources_last_used.get(name) not in (None, sources[name])]
    roots = {ours[name].root for name in edited if name in ours}
    forget(name for name, module in ours.items() if module.root in roots)
    _sources_last_used.update(sources)


@contextmanager
def _cancelled_without_workers(client: Any, needed_by_all: Any) -> Iterator[None]:
    """Dask itself would wait for ever once its last worker has gone."""
    finished = threading.Event()

    def watch() -> None:
        while not finished.wait(WAIT_FOR_WORKER_S):
            try:
                client.wait_for_workers(1, timeout=CONNECT_S)
            except TimeoutError:
                client.cancel(needed_by_all)
                return

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()


class Opaque:
    """Keeps Dask from searching our arguments for tasks and keys of its own."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def get(self) -> Any:
        return self.value
