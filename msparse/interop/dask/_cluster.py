"""Putting blocks on workers, and computing with them for the client."""

import contextlib
import itertools
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any

from msparse._base.imports import import_whole
from msparse.interop.dask import _blocks

if TYPE_CHECKING:
    from distributed import Client, Future

_SECONDS_FOR_A_WORKER = 60
_INLINE_BYTES = 1 << 20  # smaller operands travel inside their task, which saves a round trip
_WAVE_BYTES = 1 << 28  # the client holds this much at once, or one block's traffic for each thread
# Tasks that hold their data are large by design, so Dask's warning would mislead.
_LARGE_GRAPHS = {"distributed.admin.large-graph-warning-threshold": "1 PB"}
_CONFIG_LOCK = threading.Lock()


class PlacedBlocks:
    """Blocks on workers. Each is the result of a task, which Dask runs again if it is lost."""

    def __init__(self, client: "Client", sources: Sequence[object]) -> None:
        self._client = client
        # Dask cannot rebuild a block once the future that it came from is dropped.
        self._sources = [each for each in sources if not isinstance(each, _blocks.Block)]
        client.register_plugin(import_whole("msparse.interop.dask._placement").Placement())
        threads = _running(client) or worker_threads(client)
        slots = self._slots = [each for each in sorted(threads) for _ in range(threads[each])]
        sources = client.compute(sources, traverse=False)  # together, so shared steps run once
        self.futures: list[Future] = []
        self._used: dict[int, list[Any]] = {}
        with _CONFIG_LOCK, import_whole("dask").config.set(_LARGE_GRAPHS):
            for index, source in enumerate(sources):
                key = f"{_blocks.BLOCK}-{uuid.uuid4().hex}"
                worker = slots[index * len(slots) // len(sources)]  # neighbours share a worker
                where = {"key": key, "workers": [worker], "allow_other_workers": True}
                self.futures.append(client.submit(_blocks.build, source, index, **where))
        try:
            self.outlines = self._map(getattr, [(block, "outline") for block in self.futures])
            _require_alike(self.outlines)
        except BaseException:
            self.close()
            raise
        self.starts = [0, *itertools.accumulate(outline.shape[0] for outline in self.outlines)]
        self.shape = self.starts[-1], self.outlines[0].shape[1]

    def require_open(self) -> None:
        if not self.futures:
            raise ValueError("the distributed matrix is closed")
        require_connected(self._client)

    def close(self) -> None:
        for future in self.futures:
            future.release()
        self.futures, self._sources, self._used = [], [], {}

    def arguments(self, index: int, *call: object) -> tuple[Any, ...]:
        """What `_blocks.call` takes to apply a function, and its other arguments, to a block."""
        return self.futures[index], self.outlines[index].checksum, *call

    def used(self, axis: int) -> list[Any]:
        """For each block, an index of the rows or columns that it uses. Only NumPy needs these."""
        if axis not in self._used:
            calls = [
                self.arguments(at, _blocks.used, axis, -origin, self.shape[axis] - origin)
                for at, origin in enumerate([0] * len(self.futures) if axis else self.starts[:-1])
            ]
            self._used[axis] = self._map(_blocks.call, calls)
        return self._used[axis]

    def shares(self, call: Callable[[int], Any], targets: list[Any], width: int) -> Iterator[Any]:
        """Each block's target and result of `call(index)`, whose rows are `width` bytes long."""
        indices = [at for at, outline in enumerate(self.outlines) if outline.nnz]
        traffic = width * max(sum(outline.counts) for outline in self.outlines)
        step = max(_WAVE_BYTES // max(traffic, 1), len(self._slots))
        for wave in (indices[first : first + step] for first in range(0, len(indices), step)):
            try:
                parts = self._map(_blocks.call, [self._sent_ahead(at, *call(at)) for at in wave])
            except RuntimeError:  # an operand sent ahead can be lost, but not one inside its task
                parts = self._map(_blocks.call, [self.arguments(at, *call(at)) for at in wave])
            yield from zip((targets[at] for at in wave), parts, strict=True)

    def _sent_ahead(self, index: int, *call: Any) -> tuple[Any, ...]:
        """The arguments, with a large last one put on the block's worker if that takes it."""
        client, block, last = self._client, self.futures[index], call[-1]
        if getattr(last, "nbytes", -1) >= _INLINE_BYTES:
            with contextlib.suppress(KeyError, OSError):  # the worker has just paused or gone
                if holders := list(_running(client).keys() & client.who_has([block])[block.key]):
                    [last] = client.scatter([last], holders, hash=False, timeout=1)
        return self.arguments(index, *call[:-1], last)

    def _map(self, function: Callable[..., object], calls: list[Any]) -> list[Any]:
        with _CONFIG_LOCK, import_whole("dask").config.set(_LARGE_GRAPHS):
            futures = self._client.map(function, *zip(*calls, strict=True), pure=False)
        try:
            _wait(self._client, futures)
            return self._client.gather(futures)
        except CancelledError as error:
            require_connected(self._client)
            raise RuntimeError(f"the cluster cannot rebuild a block: {error}") from error
        finally:
            for future in futures:  # a traceback must not keep results on workers
                future.release()


def _require_alike(outlines: list[_blocks.Outline]) -> None:
    kinds = [f"{outline.shape[1]} columns of {outline.dtype}" for outline in outlines]
    for index, kind in enumerate(kinds):
        if kind != kinds[0]:
            error = TypeError if outlines[index].shape[1] == outlines[0].shape[1] else ValueError
            raise error(f"block {index} has {kind}, but block 0 has {kinds[0]}")


def require_connected(client: "Client") -> None:
    if client.status in ("closing", "closed"):
        raise ValueError("the Dask client is closed: distribute the matrix with an open one")


def worker_threads(client: "Client") -> dict[str, int]:
    """The threads of each worker, once there is one."""
    while not (threads := client.nthreads()):
        client.wait_for_workers(1, timeout=_SECONDS_FOR_A_WORKER)
    return threads


def _running(client: "Client") -> dict[str, int]:
    """The threads of each worker that is neither paused for memory nor retiring."""
    require_connected(client)  # it may close during a wait
    return client.sync(client.scheduler.ncores_running)


def _wait(client: "Client", futures: list["Future"]) -> None:
    """Wait until all futures finish or one fails, and say so if no worker can run them."""
    for future in futures:
        while future.status != "finished":
            with contextlib.suppress(TimeoutError):
                future.exception(timeout=_SECONDS_FOR_A_WORKER)  # it fetches no result
            if future.status != "finished" and not _running(client):
                cause = f"Dask's workers {sorted(worker_threads(client))} are paused for memory"
                warnings.warn(f"{cause} or retiring: free memory or add workers", RuntimeWarning, 1)
            if future.status in ("error", "cancelled"):
                return
