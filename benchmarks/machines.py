"""Feature propagation and PageRank on three Dask workers, each in its own network namespace.

One worker is killed halfway through each job, and SciPy checks the answers. It needs root.
"""

import math
import os
import pickle
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse as sp
from distributed import Client, wait

from benchmarks.harness.command import select
from benchmarks.harness.machine import print_machine
from benchmarks.harness.network import Host, connected_hosts
from benchmarks.harness.tables import Row, duration, print_table
from msparse.interop.dask import distribute

WORKERS = ["worker1", "worker2", "worker3"]
HOSTS = ["client", "scheduler", *WORKERS]
PORT = 8786
LINKS = 10  # from each node
FEATURES = 16
SMALL_ROWS = 2000  # of the blocks that stand in for those of many machines
BYTES_PER_SECOND = 10e9 / 8
MACHINES = {"local": [10, 100, 1000], "scattered": [10, 100]}


@dataclass(frozen=True)
class Job:
    """`first(nodes, rows of a chunk)` and `step(matrix, x)` serve both Dask and SciPy."""

    steps: int
    row_bytes: int
    first: Callable[[int, int], da.Array]
    step: Callable[[Any, Any], Any]


JOBS = {
    "propagation": Job(
        8,
        8 * FEATURES,
        lambda nodes, rows: da.random.default_rng(0).random((nodes, FEATURES), chunks=(rows, -1)),
        lambda matrix, features: matrix @ features,
    ),
    "PageRank": Job(
        20,
        8,
        lambda nodes, rows: da.full(nodes, 1 / nodes, chunks=rows),
        lambda matrix, ranks: 0.85 * (matrix.T @ ranks) + 0.15 / len(ranks),
    ),
}


@dataclass(frozen=True)
class Cost:
    """Of one step. Traffic is the bytes into and out of each host."""

    seconds: float
    scheduler_seconds: float
    worker_seconds: float
    traffic: dict[str, np.ndarray]


def write_graph(folder: Path, kind: str, blocks: int, rows: int) -> list[Path]:
    """A random walk's matrix. Local links span at most a hundredth of a block, around a ring."""
    nodes, random = blocks * rows, np.random.default_rng(0)
    reach = rows // 100 if kind == "local" else nodes // 2
    paths = [folder / f"{kind}-{blocks}-{index}.npz" for index in range(blocks)]
    for index, path in enumerate(paths):
        sources = np.arange(rows).repeat(LINKS)
        targets = (index * rows + sources + random.integers(-reach, reach, len(sources))) % nodes
        block = sp.csr_array((np.full(len(sources), 1 / LINKS), (sources, targets)), (rows, nodes))
        sp.save_npz(path, block, compressed=False)
    return paths


class Session:
    """What the client does, in its own namespace and process. It knows only the files' names."""

    def __init__(self, client: Client, hosts: dict[str, Host]) -> None:
        self.client, self.hosts = client, hosts

    def iterate(self, job: Job, paths: list[Path], rows: int) -> tuple[Cost, float, np.ndarray]:
        """The median step before the kill, the seconds of the step that it hits, and the answer."""
        self.client.wait_for_workers(len(WORKERS), timeout=120)
        with distribute(paths, self.client) as matrix:
            x, costs = job.first(matrix.shape[0], rows), []
            for step in range(job.steps):
                x, cost = self.advance(job, matrix, x, kills=step == job.steps // 2)
                costs.append(cost)
            steady = sorted(costs[1 : job.steps // 2], key=lambda cost: cost.seconds)
            return steady[len(steady) // 2], costs[job.steps // 2].seconds, x.compute()

    def rehearse(self, job: Job, paths: list[Path]) -> Cost:
        """A step on small blocks, whose graph is that of as many machines."""
        self.client.wait_for_workers(len(WORKERS), timeout=120)
        with distribute(paths, self.client) as matrix:
            x = job.first(matrix.shape[0], SMALL_ROWS).persist()
            wait(x)
            return self.advance(job, matrix, x, kills=False)[1]

    def advance(self, job: Job, matrix: object, x: da.Array, kills: bool) -> tuple[da.Array, Cost]:
        victim = self.client.run(os.getpid).popitem()[1] if kills else None
        scheduler, workers = self.processor_seconds()
        before = {name: host.traffic() for name, host in self.hosts.items()}
        start = time.perf_counter()
        x = job.step(matrix, x).persist()
        if victim:
            os.kill(victim, signal.SIGKILL)
        wait(x)
        seconds = time.perf_counter() - start
        moved = {name: np.subtract(it.traffic(), before[name]) for name, it in self.hosts.items()}
        scheduler_after, workers_after = self.processor_seconds()
        busiest = max(workers_after[each] - workers.get(each, 0) for each in workers_after)
        return x, Cost(seconds, scheduler_after - scheduler, busiest, moved)

    def processor_seconds(self) -> tuple[float, dict[str, float]]:
        return self.client.run_on_scheduler(time.process_time), self.client.run(time.process_time)


def be_the_client(exchange: Path) -> None:
    """Reads what to run from a file, and leaves the results in it."""
    hosts, rows, graph, small_graphs = pickle.loads(exchange.read_bytes())
    with Client(f"tcp://{hosts['scheduler'].address}:{PORT}", timeout=120) as client:
        session = Session(client, hosts)
        runs = {name: session.iterate(job, graph, rows) for name, job in JOBS.items()}
        rehearsals = {
            (name, len(paths)): session.rehearse(job, paths)
            for name, job in JOBS.items()
            for paths in small_graphs
        }
    exchange.write_bytes(pickle.dumps((runs, rehearsals)))


def start_cluster(cleanup: ExitStack, hosts: dict[str, Host], folder: Path) -> None:
    os.environ["DASK_LOGGING__DISTRIBUTED"] = "critical"  # the kills are expected
    os.environ["DASK_TEMPORARY_DIRECTORY"] = str(folder)
    address = hosts["scheduler"].address
    for name in "scheduler", *WORKERS:
        host = hosts[name]
        role = ["worker", f"tcp://{address}:{PORT}", "--nthreads", "1", "--memory-limit", "0"]
        if name == "scheduler":
            role = ["scheduler", "--port", str(PORT)]
        where = ["--host", host.address, "--dashboard-address", f"{host.address}:0"]
        host.start(cleanup, "-m", "dask", *role, *where, "--no-dashboard")


def measure(kind: str, rows: int) -> tuple[dict[str, Any], dict[Any, Cost]]:
    with ExitStack() as cleanup:
        hosts = connected_hosts(cleanup, HOSTS)
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        graph = write_graph(folder, kind, len(WORKERS), rows)
        small_graphs = [write_graph(folder, kind, count, SMALL_ROWS) for count in MACHINES[kind]]
        start_cluster(cleanup, hosts, folder)
        exchange = folder / "exchange"
        exchange.write_bytes(pickle.dumps((hosts, rows, graph, small_graphs)))
        code = f"from {__name__} import *; be_the_client(Path(sys.argv[1]))"
        if hosts["client"].start(cleanup, "-c", code, str(exchange)).wait():
            sys.exit("the client failed")
        runs, rehearsals = pickle.loads(exchange.read_bytes())
        matrix = sp.vstack([sp.load_npz(path) for path in graph], format="csr")
    for name, job in JOBS.items():
        expected = job.first(matrix.shape[0], rows).compute()
        for _ in range(job.steps):
            expected = job.step(matrix, expected)
        if not np.allclose(runs[name][-1], expected, rtol=1e-12, atol=0):
            raise RuntimeError(f"{name} on the {kind} graph differs from SciPy's")
    return runs, rehearsals


def scattered_bytes(machines: int, rows: int, row_bytes: int) -> float:
    """What a worker receives: from each other one, the rows that links reach, and their index."""
    reached = rows * -math.expm1(-LINKS / machines)
    return (machines - 1) * (reached * row_bytes + min(4 * reached, rows))


def megabytes(*counts: float) -> str:
    return " / ".join(f"{count / 1e6:.3g}" for count in counts)


def calculated(
    kind: str, name: str, rows: int, three: Cost, many: dict[Any, Cost]
) -> Iterator[Row]:
    """Every machine holds a block as large as the measured ones, so the graph grows with them."""
    measured, row_bytes = max(three.traffic[each][0] for each in WORKERS), JOBS[name].row_bytes
    for machines in MACHINES[kind]:
        received, small = measured, many[name, machines]
        if kind == "scattered":
            received *= scattered_bytes(machines, rows, row_bytes)
            received /= scattered_bytes(len(WORKERS), rows, row_bytes)
        stages = three.worker_seconds, received / BYTES_PER_SECOND, small.scheduler_seconds
        moved = megabytes(received), megabytes(small.traffic["client"].sum())
        yield kind, name, str(machines), *moved, *map(duration, [*stages, sum(stages)])


def run(*, only: Sequence[str] = (), entries: int = 15_000_000) -> None:
    rows = max(entries // (LINKS * len(WORKERS)), 100)
    results = {kind: measure(kind, rows) for kind in select(MACHINES, only)}
    print_machine("distributed")
    print(f"{len(WORKERS)} blocks of {rows:,} rows. Every answer matches SciPy's.")
    print("\nMeasured, for one step: MB received / sent by each host.")
    measured, calculations = [], []
    for kind, (runs, rehearsals) in results.items():
        for name, (cost, recovery, _) in runs.items():
            moved = [megabytes(*cost.traffic[host]) for host in HOSTS]
            measured.append([kind, name, *moved, duration(cost.seconds), duration(recovery)])
            calculations.extend(calculated(kind, name, rows, cost, rehearsals))
    print_table(["Graph", "Job", *HOSTS, "Step", "Step with the kill"], measured)
    print(
        "\nCalculated, not measured: a step with one such block on each machine, at 10 Gbit/s and "
        "with no overlap.\nThe client's MB and the scheduler's time are those of as many small "
        "blocks on three workers."
    )
    header = ["Graph", "Job", "Machines", "MB into a worker", "Client's MB"]
    print_table([*header, "Worker", "Network", "Scheduler", "Step"], calculations)
