"""Fast sparse tensors, compiled with Numba.

`CSRTensor`, `COOTensor` and `RowTensor` are sparse, and `help(msparse.SparseTensor)` lists what
they share. `Tensor` is dense, with PyTorch's operations and gradients. Start with the methods and
operators of these classes. The functions here make, load and save tensors, or work on dense ones.

The submodules are for code from elsewhere, and for special jobs:

- `ops`: MindSpore's functions, such as `csr_mv` and `coo_exp`.
- `sparse`: Paddle's functions, such as `masked_matmul`, and SciPy's builders, such as `eye`.
- `linalg`: iterative solvers, their preconditioners, and triangular solves.
- `optim`: SGD, Adagrad and Adam, which update only the rows that a gradient stores.
- `blas`: many small dense products in one call, with the conventions of BLAS.
- `interop`: SciPy's classes on our kernels, products inside PyTorch's autograd, and Dask clusters.
- `initializer`: MindSpore's ways to fill a new `Tensor`.

A kernel is compiled once that pays, which takes about a second, and is then cached on disk.

Examples:
    Make a matrix and multiply by it. A list or a NumPy array serves wherever a Tensor does.

    >>> import msparse as ms
    >>> A = ms.tensor([[1.0, 0.0], [2.0, 3.0]]).to_csr()  # or ms.from_scipy(S), ms.load("A.mtx")
    >>> (A @ [1.0, 10.0]).tolist()
    [1.0, 32.0]
    >>> (A + A.T).to_dense().tolist()
    [[2.0, 2.0], [2.0, 6.0]]

    Gradients reach the stored values.

    >>> A.requires_grad = True
    >>> (A @ [1.0, 10.0]).sum().backward()
    >>> A.grad.to_dense().tolist()
    [[1.0, 0.0], [1.0, 10.0]]
"""

import sys as _sys

from msparse import blas, initializer, interop, linalg, ops, optim, sparse
from msparse._base.devices import cuda_is_available, device, set_device, synchronize
from msparse._base.dtypes import (
    bool_,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from msparse._base.dtypes import bool_ as bool
from msparse._core.autograd.grad_mode import enable_grad, is_grad_enabled, no_grad
from msparse._dense.creation import (
    DoubleTensor,
    FloatTensor,
    Generator,
    HalfTensor,
    arange,
    as_tensor,
    bernoulli,
    channels_last,
    contiguous_format,
    empty,
    empty_like,
    eye,
    from_numpy,
    full,
    full_like,
    get_default_dtype,
    linspace,
    logspace,
    manual_seed,
    multinomial,
    normal,
    ones,
    ones_like,
    poisson,
    preserve_format,
    rand,
    rand_like,
    randint,
    randn,
    randn_like,
    randperm,
    set_default_dtype,
    set_default_tensor_type,
    strided,
    tensor,
    zeros,
    zeros_like,
)
from msparse._dense.losses import cross_entropy
from msparse._dense.pointwise import (
    abs,
    add,
    addcdiv,
    addcmul,
    allclose,
    ceil,
    clamp,
    cos,
    div,
    eq,
    equal,
    exp,
    floor,
    floor_divide,
    fmod,
    ge,
    gt,
    isnan,
    le,
    log,
    log1p,
    log2,
    log10,
    logsigmoid,
    lt,
    maximum,
    minimum,
    mul,
    ne,
    neg,
    pow,
    relu,
    remainder,
    round,
    sigmoid,
    sin,
    softplus,
    sqrt,
    square,
    sub,
    tan,
    tanh,
    where,
)
from msparse._dense.products import bmm, grouped_mm, matmul, mm, mv, segment_mm
from msparse._dense.reductions import (
    all,
    any,
    argmax,
    argmin,
    argsort,
    cummax,
    cummin,
    cumsum,
    log_softmax,
    logsumexp,
    max,
    mean,
    median,
    min,
    prod,
    softmax,
    sort,
    std,
    sum,
    topk,
    var,
)
from msparse._dense.shapes import (
    cat,
    chunk,
    clone,
    flatten,
    gather,
    index_add,
    index_select,
    masked_select,
    permute,
    reshape,
    split,
    squeeze,
    stack,
    t,
    transpose,
    unsqueeze,
)
from msparse._exchange import from_dlpack
from msparse._exchange.scipy_arrays import from_scipy
from msparse._exchange.torch_tensors import from_torch
from msparse._io import load, save
from msparse._tensors.dense import Tensor
from msparse._tensors.sparse import SparseTensor
from msparse._tensors.sparse.coo import COOTensor
from msparse._tensors.sparse.csr import CSRTensor
from msparse._tensors.sparse.row import RowTensor
from msparse._tools.caches import empty_cache
from msparse._tools.config import show_config
from msparse._tools.naming import publish as _publish
from msparse.interop import _numba as _numba
from msparse.kernels_cpu.compiler.threads import get_num_threads, set_num_threads

__version__ = "0.1.0"

__all__ = [
    "COOTensor",
    "CSRTensor",
    "DoubleTensor",
    "FloatTensor",
    "Generator",
    "HalfTensor",
    "RowTensor",
    "SparseTensor",
    "Tensor",
    "abs",
    "add",
    "addcdiv",
    "addcmul",
    "all",
    "allclose",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "as_tensor",
    "bernoulli",
    "blas",
    "bmm",
    "bool",
    "bool_",
    "cat",
    "ceil",
    "channels_last",
    "chunk",
    "clamp",
    "clone",
    "complex64",
    "complex128",
    "contiguous_format",
    "cos",
    "cross_entropy",
    "cuda_is_available",
    "cummax",
    "cummin",
    "cumsum",
    "device",
    "div",
    "empty",
    "empty_cache",
    "empty_like",
    "enable_grad",
    "eq",
    "equal",
    "exp",
    "eye",
    "flatten",
    "float16",
    "float32",
    "float64",
    "floor",
    "floor_divide",
    "fmod",
    "from_dlpack",
    "from_numpy",
    "from_scipy",
    "from_torch",
    "full",
    "full_like",
    "gather",
    "ge",
    "get_default_dtype",
    "get_num_threads",
    "grouped_mm",
    "gt",
    "index_add",
    "index_select",
    "initializer",
    "int8",
    "int16",
    "int32",
    "int64",
    "interop",
    "is_grad_enabled",
    "isnan",
    "le",
    "linalg",
    "linspace",
    "load",
    "log",
    "log1p",
    "log2",
    "log10",
    "log_softmax",
    "logsigmoid",
    "logspace",
    "logsumexp",
    "lt",
    "manual_seed",
    "masked_select",
    "matmul",
    "max",
    "maximum",
    "mean",
    "median",
    "min",
    "minimum",
    "mm",
    "mul",
    "multinomial",
    "mv",
    "ne",
    "neg",
    "no_grad",
    "normal",
    "ones",
    "ones_like",
    "ops",
    "optim",
    "permute",
    "poisson",
    "pow",
    "preserve_format",
    "prod",
    "rand",
    "rand_like",
    "randint",
    "randn",
    "randn_like",
    "randperm",
    "relu",
    "remainder",
    "reshape",
    "round",
    "save",
    "segment_mm",
    "set_default_dtype",
    "set_default_tensor_type",
    "set_device",
    "set_num_threads",
    "show_config",
    "sigmoid",
    "sin",
    "softmax",
    "softplus",
    "sort",
    "sparse",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "strided",
    "sub",
    "sum",
    "synchronize",
    "t",
    "tan",
    "tanh",
    "tensor",
    "topk",
    "transpose",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unsqueeze",
    "var",
    "where",
    "zeros",
    "zeros_like",
]

_publish(
    _sys.modules[__name__], blas, initializer, linalg, ops, optim, sparse, sparse.nn.functional
)
