"""Fast sparse tensors, compiled with Numba.

`CSRTensor`, `COOTensor` and `RowTensor` are sparse, and `help(msparse.SparseTensor)` lists what
they share. `Tensor` is dense, with PyTorch's operations and gradients. Start with the methods and
operators of these classes. The functions here make, load and save tensors, or work on dense ones.

The submodules hold other libraries' spellings, and tools for particular jobs:

- `ops`: MindSpore's functions, such as `csr_mv` and `coo_exp`.
- `sparse`: Paddle's functions, such as `masked_matmul`, and SciPy's builders, such as `eye`.
- `linalg`: direct and iterative solvers, their preconditioners, and triangular solves.
- `optim`: SGD, Adagrad and Adam, which update only the rows that a gradient stores.
- `blas`: many small dense products in one call, with the conventions of BLAS.
- `interop`: msparse's kernels inside SciPy, PyTorch, PyG and Dask.
- `initializer`: MindSpore's ways to fill a new `Tensor`.

Each kernel is compiled on first use, and then cached on disk.

Examples:
    Make a matrix and multiply by it. Lists and NumPy arrays can stand in for a Tensor.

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

from msparse import blas as blas
from msparse import initializer as initializer
from msparse import interop as interop
from msparse import linalg as linalg
from msparse import ops as ops
from msparse import optim as optim
from msparse import sparse as sparse
from msparse._base.devices import *
from msparse._base.dtypes import *
from msparse._core.autograd.grad_mode import enable_grad as enable_grad
from msparse._core.autograd.grad_mode import is_grad_enabled as is_grad_enabled
from msparse._core.autograd.grad_mode import no_grad as no_grad
from msparse._dense.creation import *
from msparse._dense.creation.draws import *
from msparse._dense.creation.options import *
from msparse._dense.creation.random import *
from msparse._dense.losses import cross_entropy as cross_entropy
from msparse._dense.pointwise import *
from msparse._dense.pointwise.unary import *
from msparse._dense.products.grouped import *
from msparse._dense.products.single import *
from msparse._dense.reductions.extremes import *
from msparse._dense.reductions.normalizing import *
from msparse._dense.reductions.sorting import *
from msparse._dense.reductions.totals import *
from msparse._dense.shapes.joining import *
from msparse._dense.shapes.layout import *
from msparse._dense.shapes.reading import *
from msparse._dense.shapes.writing import *
from msparse._exchange import from_dlpack as from_dlpack
from msparse._exchange.scipy_arrays import from_scipy as from_scipy
from msparse._exchange.torch_tensors import from_torch as from_torch
from msparse._io import load as load
from msparse._io import save as save
from msparse._tensors.dense import Tensor as Tensor
from msparse._tensors.sparse import SparseTensor as SparseTensor
from msparse._tensors.sparse.classes import COOTensor as COOTensor
from msparse._tensors.sparse.classes import CSRTensor as CSRTensor
from msparse._tensors.sparse.classes import RowTensor as RowTensor
from msparse._tools.caches import empty_cache as empty_cache
from msparse._tools.config import show_config as show_config
from msparse._tools.naming import publish as _publish
from msparse.interop import _numba as _numba
from msparse.kernels_cpu.compiler.threads import get_num_threads as get_num_threads
from msparse.kernels_cpu.compiler.threads import set_num_threads as set_num_threads

__version__ = "0.1.0"

bool = bool_

_publish(
    _sys.modules[__name__], blas, initializer, linalg, ops, optim, sparse, sparse.nn.functional
)
