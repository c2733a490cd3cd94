"""Workers on other machines, through Dask distributed."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from handsetlab.runtime.arguments import checked_fields
from handsetlab.runtime.errors import HandsetlabError, import_extra
from handsetlab.runtime.hashing import file_hash
from handsetlab.runtime.user_modules import forget, user_modules

Pool = tuple[Callable[[Sequence[Any]], Callable[[], Any]], int]
"""A function that starts a batch and gives one that waits for it; and the number of workers."""

CONNECT_S = 10
WAIT_FOR_WORKER_S = 60
_sources_last_used: dict[str, str] = {}


@checked_fields
@dataclass(frozen=True)
class Cluster:
    """A running Dask scheduler whose workers have handsetlab and see the same files as we do."""

    address: str

    @contextmanager
    def pool(self, run_batch: Callable[[Sequence[Any]], Any]) -> Iterator[Pool]:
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
                sources = {name: file_hash(each.file) for name, each in user_modules().items()}
                client.run(_forget_edited, sources)
                # As a task's result, unlike scattered data, it is made again if its worker dies.
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "Sending large graph")
                    shared = client.submit(_Shared(run_batch).get, pure=False)

                def submit(batch: Sequence[Any]) -> Callable[[], Any]:
                    future = client.submit(_call, shared, _Shared(batch), pure=False)
                    return partial(_result, client, future)

                yield submit, sum(client.nthreads().values())
            except (distributed.KilledWorker, CancelledError, TimeoutError) as error:
                raise HandsetlabError(
                    f"--scheduler {self.address}: the cluster could not finish the work ({error}). "
                    "Check its workers and run again."
                ) from None


def _forget_edited(sources: dict[str, str]) -> None:
    """On a worker: drop the modules that a user has edited since, and those beside them."""
    ours = user_modules()
    edited = [name for name in sources if _sources_last_used.get(name) not in (None, sources[name])]
    roots = {ours[name].root for name in edited if name in ours}
    forget(name for name, module in ours.items() if module.root in roots)
    _sources_last_used.update(sources)


def _result(client: Any, future: Any) -> Any:
    """Dask itself would wait for ever once its last worker has gone."""
    while True:
        try:
            return future.result(WAIT_FOR_WORKER_S)
        except TimeoutError:
            if future.status == "error":
                raise
            client.wait_for_workers(1, timeout=CONNECT_S)


class _Shared:
    """Keeps Dask from searching our arguments for tasks and keys of its own."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def get(self) -> Any:
        return self.value


def _call(run_batch: Callable[[Sequence[Any]], Any], batch: _Shared) -> Any:
    return run_batch(batch.value)
