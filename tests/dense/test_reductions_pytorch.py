"""Reductions, sorting, scans and products agree with PyTorch's."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support.pytorch_oracle import assert_like_pytorch

pytestmark = pytest.mark.filterwarnings("ignore:.*degrees of freedom:UserWarning")

FLOATS = ["float32", "float64"]
REALS = [*FLOATS, "float16", "int8", "uint8", "int64"]
COMPLEX = ["complex64", "complex128"]


@st.composite
def small(draw, dtypes, shape=None, min_side=0, special=False):
    """Few distinct values, so that ties and zeros are common."""
    dtype = np.dtype(draw(st.sampled_from(dtypes)))
    if shape is None:
        shape = draw(arrays.array_shapes(min_dims=0, max_dims=3, min_side=min_side, max_side=4))
    pool = [0, 1, 2, -1] + ([np.nan, np.inf, -np.inf] if special and dtype.kind == "f" else [])
    random = np.random.default_rng(draw(st.integers(0, 999)))
    values = random.choice(pool, shape) + (
        1j * random.choice(pool, shape) if dtype.kind == "c" else 0
    )
    return np.asarray(values).astype(dtype)


def axis_of(array):
    return st.integers(-max(array.ndim, 1), max(array.ndim, 1) - 1)


@pytest.mark.parametrize("name", ["sum", "mean", "var", "std", "all", "any"])
@given(data=st.data(), keepdim=st.booleans())
def test_over_several_axes(name, data, keepdim, device):
    dtypes = FLOATS + COMPLEX if name in ("mean", "var", "std") else [*REALS, *COMPLEX, "bool"]
    array = data.draw(small(dtypes))
    several = arrays.valid_tuple_axes(array.ndim)
    options = {"dim": data.draw(st.none() | axis_of(array) | several), "keepdim": keepdim}
    if name in ("var", "std"):
        assume(options["dim"] != ())  # for which PyTorch's gradient of std miscounts the elements
        options["correction"] = data.draw(st.sampled_from([None, 0, 0.5]))
    assert_like_pytorch(lambda _, x: getattr(x, name)(**options), array, device=device)


@pytest.mark.parametrize("name", ["max", "min", "median", "argmax", "argmin", "prod"])
@given(data=st.data(), keepdim=st.booleans())
def test_over_one_axis_or_all(name, data, keepdim, device):
    if name == "prod":
        array = data.draw(small([*FLOATS, *COMPLEX, "int8", "bool"]))
    else:
        array = data.draw(small(REALS, min_side=1, special=data.draw(st.booleans())))
    dim = data.draw(axis_of(array))
    assert_like_pytorch(lambda _, x: getattr(x, name)(dim, keepdim), array, device=device)
    assert_like_pytorch(lambda _, x: getattr(x, name)(), array, device=device)


@pytest.mark.parametrize(
    ("name", "dtypes"),
    [
        ("cumsum", [*REALS, "bool"]),
        ("cummax", [*REALS, "bool"]),
        ("cummin", [*REALS, "bool"]),
        ("softmax", [*FLOATS, "float16"]),
        ("log_softmax", FLOATS),
    ],
)
@given(data=st.data(), special=st.booleans())
def test_along_an_axis(name, dtypes, data, special, device):
    array = data.draw(small(dtypes, special=special))
    dim = data.draw(axis_of(array))
    assert_like_pytorch(lambda _, x: getattr(x, name)(dim), array, device=device)


@given(data=st.data(), descending=st.booleans())
def test_sorting(data, descending, device):
    array = data.draw(small(REALS, special=True))
    dim = data.draw(axis_of(array))
    k = data.draw(st.integers(0, array.shape[dim] if array.ndim else 1))
    options = {"dim": dim, "descending": descending, "stable": True}
    assert_like_pytorch(
        lambda _, x: (*x.sort(**options), x.argsort(**options)), array, device=device
    )
    assert_like_pytorch(
        lambda _, x: x.topk(k, dim, descending).values, array, device=device, gradients=False
    )


@pytest.mark.parametrize("name", ["sum", "prod", "cumsum"])
@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float64"])
def test_dtype_converts_the_input_first(name, dtype, device):
    if (name, dtype) == ("cumsum", "bool"):
        dtype = "int32"  # PyTorch has no running sum of bools
    assert_like_pytorch(
        lambda library, x: getattr(x, name)(0, dtype=getattr(library, dtype)),
        np.float32([1.5, 2.5, -4]),
        gradients=dtype.startswith("float"),
        device=device,
    )


@given(data=st.data(), dtype=st.sampled_from(REALS + COMPLEX))
def test_matmul(data, dtype, device):
    signature = "(m?,k),(k,n?)->(m?,n?)"
    shapes = arrays.mutually_broadcastable_shapes(signature=signature, min_side=0, max_side=3)
    left, right = (data.draw(small([dtype], shape)) for shape in data.draw(shapes).input_shapes)
    assert_like_pytorch(lambda _, x, y: x @ y, left, right, device=device)
