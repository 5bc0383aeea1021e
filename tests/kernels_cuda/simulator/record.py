"""The kernels that the simulated tests launched, kept for `pytest --ptx` to compile."""

import hashlib
import pickle
from pathlib import Path

ROOT = Path(__file__).parents[3]

# A description -> the pickle of (recipe, argument types). A type is (dtype name, number of axes),
# with None as a scalar's axes. Recipes stay pickled because loading one may import CUDA.
launched = {}


def add(recipe, types):
    module, factory, constants = recipe
    named = ",".join(getattr(constant, "__name__", str(constant)) for constant in constants)
    typed = ",".join(dtype if ndim is None else f"{dtype}[{ndim}d]" for dtype, ndim in types)
    description = f"{module.rpartition('.')[2]}.{factory}({named})({typed})"
    if description not in launched:
        launched[description] = pickle.dumps((recipe, types))


def current_path():
    """Where the record of a whole run on today's source and tests belongs."""
    sources = sorted([*ROOT.glob("msparse/**/*.py"), *ROOT.glob("tests/**/*.py")])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
    return ROOT / "build" / "launches" / f"{digest.hexdigest()[:16]}.pickle"


def save(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(launched))


def load(path):
    return dict(sorted(pickle.loads(path.read_bytes()).items()))
