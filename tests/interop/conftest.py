import pytest


@pytest.fixture(scope="module")
def client(request):
    """A local cluster of two workers: processes, unless the module asks for quicker threads."""
    dask, distributed = pytest.importorskip("dask"), pytest.importorskip("distributed")
    with (
        # Tests assert where blocks are, and a slow start must not move them.
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        dask.config.set({"distributed.worker.profile.enabled": False}),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=not hasattr(request.module, "WORKERS_ARE_THREADS"),
            protocol="tcp://",
            host="127.0.0.1",
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=50,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def pyg_graphs_of_any_size(monkeypatch):
    for name in "LEAST_EDGES", "LEAST_NUMBERS":
        monkeypatch.setattr(f"msparse.interop.pyg._graphs.{name}", 1)
