"""The LLVM IR and PTX of the kernels that simulated tests compiled, beside their machine code."""

import json
from pathlib import Path
from typing import NamedTuple

from msparse.kernels_cuda.compiler.cubins import store
from simulator.native import BUILD

ROOT = Path(__file__).parents[3]
FOLDER = BUILD / store.folders[0].name
WHOLE_RUN = FOLDER / "whole-run"  # exists once all tests have passed on these kernels
store.folders = (FOLDER,)


class Compiled(NamedTuple):
    description: str
    modules: list[str]  # the kernel's, and those of its device functions
    ptx: str


def save(name, compiled):
    store.write(f"{name}.json", json.dumps(compiled).encode())


def load(name):
    return Compiled(*json.loads(store.read(f"{name}.json")))


def names():
    return sorted(path.stem for path in FOLDER.glob("*.json"))
