"""Keeping blocks on workers, running a task beside each, and replacing those that are lost."""

from __future__ import annotations

import contextlib
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from msparse._base.arrays import Array
from msparse.interop.dask._blocks import Block, Outline, build, outline_of

if TYPE_CHECKING:
    from distributed import Client, Future

_Result = TypeVar("_Result")

_ATTEMPTS = 4
_SECONDS_FOR_A_WORKER = 60
_SECONDS_PER_CHECK = 1
_INLINE_BYTES = 1 << 20  # smaller operands travel inside their task, which saves a round trip
_WAVE_BYTES = 1 << 28  # the client holds this much at once, or one block's traffic for each thread


class _NotRunningError(Exception):
    """The chosen worker has stopped taking data, though it may still hold its blocks."""


def require_connected(client: Client) -> None:
    if client.status in ("closing", "closed"):
        raise ValueError("the Dask client is closed: distribute the matrix with an open one")


def worker_threads(client: Client) -> dict[str, int]:
    """The threads of each worker, once there is one."""
    while not (threads := client.nthreads()):
        client.wait_for_workers(1, timeout=_SECONDS_FOR_A_WORKER)
    return threads


class PlacedBlocks:
    """Blocks on workers, each with its source: a Block, a path, a delayed object or a future."""

    def __init__(self, client: Client, sources: Sequence[object]) -> None:
        self._client = client
        self._sources = list(sources)
        self._futures: dict[int, Future] = {}
        self._threads = sum(worker_threads(client).values())
        try:
            self.outlines: list[Outline] = _despite_losses(self._survey)
        except BaseException:
            self.close()
            raise

    @property
    def is_closed(self) -> bool:
        return not self._sources

    def require_open(self) -> None:
        if self.is_closed:
            raise ValueError("the distributed matrix is closed")
        require_connected(self._client)

    def close(self) -> None:
        for future in self._futures.values():
            future.release()
        self._futures, self._sources = {}, []

    def map(
        self,
        task: Callable[..., Array],
        *arguments: object,
        bytes_per_row: int,
        operand: Callable[[int], Array] | None = None,
    ) -> Iterator[tuple[int, Array]]:
        """Each index with `task(block, checksum, *arguments, operand(index))`, in block order.

        Blocks without entries are left out.
        """

        def submit(index: int, holder: str) -> Future:
            shipped = [self._shipped(operand(index), holder)] if operand else []
            block = self._futures[index], self.outlines[index].checksum
            return self._submit(holder, task, *block, *arguments, *shipped)

        for wave in self._waves(bytes_per_row):
            yield from zip(wave, _despite_losses(self._gather, submit, wave), strict=True)

    def _waves(self, bytes_per_row: int) -> Iterator[list[int]]:
        wave: list[int] = []
        traffic = 0
        for index, outline in enumerate(self.outlines):
            if outline.nnz:
                wave.append(index)
                traffic += bytes_per_row * sum(used.count for used in outline.used)
            if traffic >= _WAVE_BYTES and len(wave) >= self._threads:
                yield wave
                wave, traffic = [], 0
        if wave:
            yield wave

    def _survey(self) -> list[Outline]:
        def submit(index: int, holder: str) -> Future:
            return self._submit(holder, outline_of, self._futures[index])

        return self._gather(submit, range(len(self._sources)))

    def _gather(self, submit: Callable[[int, str], Future], indices: Sequence[int]) -> list[Any]:
        futures: dict[int, Future] = {}
        with contextlib.ExitStack() as releases:  # a traceback must not keep results on workers
            while unassigned := [index for index in indices if index not in futures]:
                with contextlib.suppress(_NotRunningError):
                    holders = self._holders()
                    for index in unassigned:
                        futures[index] = submit(index, holders[index])
                        releases.callback(futures[index].release)
                    for index in self._stranded(futures):
                        futures.pop(index).release()
            return self._client.gather([futures[index] for index in indices])

    def _stranded(self, futures: dict[int, Future]) -> list[int]:
        """Wait for the tasks, and name the unfinished ones if a paused worker holds them up.

        Dask leaves a task with a worker that pauses before starting it, perhaps for ever.
        """
        for paused in _paused_while_waiting(self._client, list(futures.values())):
            pending = {index: each for index, each in futures.items() if not each.done()}
            keys = {each.key for each in (*pending.values(), *self._futures.values())}
            with contextlib.suppress(KeyError, OSError):  # a worker has just gone
                assigned = self._client.processing(paused) if paused else {}
                is_held_up = any(keys.intersection(each) for each in assigned.values())
                # A task that has started will finish, even on a paused worker.
                if is_held_up and not self._client.call_stack(list(pending.values())):
                    return list(pending)
        return []

    def _holders(self) -> dict[int, str]:
        """A running worker for each block: one that holds it, or else one that holds the fewest.

        Dask copies a block from a paused worker to the task. Lost blocks are placed again.
        """
        threads = _await_running(self._client)
        ready = {at: each for at, each in self._futures.items() if each.status == "finished"}
        copies = self._client.who_has(list(ready.values()))
        stored = {at: copies[each.key] for at, each in ready.items() if copies.get(each.key)}
        holders = {at: min(both) for at in stored if (both := threads.keys() & stored[at])}
        held = Counter(holders.values())
        for index in range(len(self._sources)):
            if index not in holders:
                holders[index] = min(threads, key=lambda each: (held[each] + 1) / threads[each])
                held[holders[index]] += 1
        if missing := [index for index in holders if index not in stored]:
            # In one graph, so that a step that several delayed blocks share runs once.
            sources = self._client.compute([self._sources[at] for at in missing], traverse=False)
            for index, source in zip(missing, sources, strict=True):
                self._futures[index] = self._place(index, source, holders[index])
        return holders

    def _place(self, index: int, source: object, holder: str) -> Future:
        if isinstance(source, Block):
            return self._scatter(source, holder)
        name = f"block {index} ({source})" if isinstance(source, Path) else f"block {index}"
        return self._submit(holder, build, source, name)

    def _shipped(self, array: Array, holder: str) -> Array | Future:
        return array if array.nbytes < _INLINE_BYTES else self._scatter(array, holder)

    def _submit(self, holder: str, task: Callable[..., object], *arguments: object) -> Future:
        """Prefer `holder`. A task that was tied to it would wait for ever if that worker died."""
        return self._client.submit(
            task, *arguments, workers=[holder], allow_other_workers=True, pure=False
        )

    def _scatter(self, data: object, holder: str) -> Future:
        try:
            return self._client.scatter(
                [data], workers=[holder], hash=False, timeout=_SECONDS_PER_CHECK
            )[0]
        except TimeoutError as error:  # only the wait for `holder` to run can time out
            raise _NotRunningError from error
        except (KeyError, OSError) as error:  # the scheduler has dropped the worker, or soon will
            raise CancelledError(f"cannot send data to {holder}: {error!r}") from error


def _running(client: Client) -> dict[str, int]:
    """The threads of each worker that is neither paused for memory nor retiring."""
    require_connected(client)  # it may close during a wait
    return client.sync(client.scheduler.ncores_running)


def _await_running(client: Client) -> dict[str, int]:
    while not (threads := _running(client)):
        worker_threads(client)
        probe = client.submit(int, pure=False)  # so that Dask's no-workers-timeout applies
        for paused in _paused_while_waiting(client, [probe]):
            if not paused or _running(client):
                break
        else:
            if error := probe.exception():  # Dask may blame restrictions, but the probe has none
                error.add_note("every Dask worker is paused for memory or retiring")
                raise error
    return threads


def _paused_while_waiting(client: Client, futures: list[Future]) -> Iterator[list[str]]:
    """The paused and retiring workers at each check, until all futures finish or one fails."""
    checks_with_a_pause = 0
    for future in futures:
        while not _is_done_by_next_check(future):
            if any(each.status in ("error", "cancelled") for each in futures):
                return
            running = _running(client)
            paused = sorted(client.nthreads().keys() - running.keys())
            checks_with_a_pause = checks_with_a_pause + 1 if paused else 0
            if checks_with_a_pause == _SECONDS_FOR_A_WORKER // _SECONDS_PER_CHECK:
                warnings.warn(
                    f"still waiting for Dask, whose workers {paused} are paused for memory or "
                    "retiring: free their memory or add workers",
                    RuntimeWarning,
                    stacklevel=1,
                )
            yield paused
        if future.status in ("error", "cancelled"):
            return


def _is_done_by_next_check(future: Future) -> bool:
    if not future.done():
        with contextlib.suppress(TimeoutError):
            future.exception(timeout=_SECONDS_PER_CHECK)  # waits without fetching the result
    return future.done()


def _despite_losses(step: Callable[..., _Result], *arguments: object) -> _Result:
    """Repeat a step if Dask cancels it, as it does on losing data that it cannot recompute."""
    for _ in range(_ATTEMPTS - 1):
        with contextlib.suppress(CancelledError):
            return step(*arguments)
    try:
        return step(*arguments)
    except CancelledError as error:
        raise RuntimeError(
            f"the cluster lost data of the distributed matrix {_ATTEMPTS} times in a row, "
            f"or cannot rebuild a block: {error}"
        ) from error
