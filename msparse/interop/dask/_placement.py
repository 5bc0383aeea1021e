"""The plugin that tells Dask's scheduler where the tasks of a product belong."""

import contextlib
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.scheduler import TaskState

from msparse.interop.dask._blocks import BLOCK, PICK, WANTED

_SECONDS_OF_A_BRIEF_PAUSE = 1


class Placement(SchedulerPlugin):  # type: ignore[misc]
    """Runs each task beside its block or chunk, and takes waiting tasks from paused workers.

    Dask alone would copy a block to whichever worker is idle, and its optimizer drops annotations.
    """

    name = "msparse-placement"
    idempotent = True

    def start(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler

    def transition(self, key: object, start: str, finish: str, **details: object) -> None:
        """Tie a task to its worker only as it becomes ready, when that worker is known to run."""
        changed = self._scheduler.tasks[key]
        if finish == "no-worker" and changed.prefix.name == BLOCK:
            changed.worker_restrictions = None  # or Dask would wait for that very worker
        elif finish in ("waiting", "memory"):
            for task in [changed] if finish == "waiting" else changed.waiters or ():
                if not task.waiting_on and (anchor := _anchor(task)):
                    holders = self._scheduler.running & anchor.who_has
                    task.worker_restrictions = {worker.address for worker in holders}

    def log_event(self, topic: str, msg: Any) -> None:
        if topic in self._scheduler.workers and msg.get("action") == "worker-status-change":
            self._scheduler.loop.call_later(_SECONDS_OF_A_BRIEF_PAUSE, self._relieve, topic)

    async def _relieve(self, address: str) -> None:
        """Dask leaves a task with a worker that pauses before starting it, perhaps for ever."""
        scheduler = self._scheduler
        if any(group.prefix.name == BLOCK for group in scheduler.task_groups.values()):
            with contextlib.suppress(KeyError, OSError):  # the worker has gone
                worker = scheduler.workers[address]
                started = await scheduler.rpc(address).call_stack()
                if worker not in scheduler.running:
                    waiting = [task.key for task in worker.processing if task.key not in started]
                    scheduler.transitions(dict.fromkeys(waiting, "released"), self.name)


def _anchor(task: TaskState) -> TaskState | None:
    """The input that must not travel, unless the user has said where the task runs."""
    if task.resource_restrictions or "workers" in (task.annotations or ()):
        return None
    if task.prefix.name == PICK:
        return next((each for each in task.dependencies if each.prefix.name != WANTED), None)
    return next((each for each in task.dependencies if each.prefix.name == BLOCK), None)
