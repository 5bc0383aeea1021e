import importlib
import pickle
import pkgutil

from simulator import record

from msparse import kernels_cuda
from msparse.kernels_cuda import runtime
from ptx.toolchain import compile_kernel, float64_instructions, spilled_bytes


def test_it_assembles_without_spills_or_needless_float64(launch):
    (module, factory, constants), argument_types = pickle.loads(launch)
    kernel = getattr(importlib.import_module(module), factory)(*constants)
    mentioned = repr((constants, argument_types))
    for cc, ptx in compile_kernel(kernel, argument_types).items():
        assert spilled_bytes(ptx, cc) == 0, f"registers spill on {cc}"
        if "float64" not in mentioned and "complex128" not in mentioned:
            assert float64_instructions(ptx) == []


def test_the_simulated_tests_reach_every_kernel(pytestconfig):
    for module in pkgutil.walk_packages(kernels_cuda.__path__, f"{kernels_cuda.__name__}."):
        importlib.import_module(module.name)
    recipes = [
        pickle.loads(launch)[0] for launch in record.load(pytestconfig.option.record).values()
    ]
    reached = {(module, factory) for module, factory, _ in recipes}
    assert reached == {(factory.__module__, factory.__name__) for factory in runtime.FACTORIES}
