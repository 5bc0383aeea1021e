"""The examples that `help` shows run as they are written, and the first calls all have one."""

import doctest
import inspect
import re

import pytest

import msparse as ms

FIRST_CALLS = {
    ms: """
        COOTensor CSRTensor RowTensor SparseTensor Tensor empty_cache from_numpy from_scipy
        grouped_mm load no_grad ones save segment_mm tensor zeros
    """,
    ms.SparseTensor: """
        T __add__ __getitem__ __matmul__ __mul__ __neg__ __radd__ __rmatmul__ __rmul__ __sub__
        __truediv__ backward coalesce max mean mm mv optimize requires_grad_ sum to to_coo to_csr
        to_dense to_scipy with_values
    """,
    ms.Tensor: "backward requires_grad_ to_coo to_csr",
    ms.linalg: "cg solve_triangular",
    ms.optim: "Adam SGD",
    ms.blas: "GroupedGemm",
    ms.sparse: "diags eye masked_matmul matmul random sparse_coo_tensor vstack",
    ms.sparse.nn.functional: "softmax",
}


def with_examples(name, owner):
    """Whatever a public name reaches. doctest's own finder would skip the methods of mixins."""
    if str(getattr(getattr(owner, "fget", owner), "__module__", "")).startswith("scipy"):
        return  # the classes that interop.scipy names
    if type(owner) is not int and ">>>" in (owner.__doc__ or ""):  # `int` has one of its own
        yield name, owner
    members = dir(owner) if inspect.isclass(owner) else getattr(owner, "__all__", [])
    for member in members:
        if member not in ("__class__", "__doc__", "torch", "pyg") and hasattr(owner, member):
            yield from with_examples(f"{name}.{member}", getattr(owner, member))


NAMES = {}  # an inherited method or an alias runs once
for name, member in with_examples("msparse", ms):
    NAMES.setdefault(member, name.replace("COOTensor.", "SparseTensor."))


@pytest.mark.parametrize("member", NAMES, ids=NAMES.get)
def test_the_example_runs_alone(member, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(member.__doc__, {}, NAMES[member], None, None)
    assert test.examples[0].source == "import msparse as ms\n"
    assert any(example.want for example in test.examples)
    assert doctest.DocTestRunner(verbose=False).run(test).failed == 0
    assert list(tmp_path.iterdir()) == []


def test_the_first_calls_have_examples():
    calls = {getattr(owner, name) for owner, names in FIRST_CALLS.items() for name in names.split()}
    assert {ms, *calls} - set(NAMES) == set()


@pytest.mark.parametrize("member", [it for it in NAMES if "Args:" in it.__doc__], ids=NAMES.get)
def test_args_names_the_parameters(member):
    section = inspect.cleandoc(member.__doc__).partition("Args:")[2].partition("\n\n")[0]
    named = re.findall(r"\w+", " ".join(re.findall(r"^    (\S[^:]*):", section, re.M)))
    assert set(named) == set(inspect.signature(member).parameters) - {"self"}
