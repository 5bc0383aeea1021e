"""Sparse convolution: the rows of all pairs are gathered, and multiplied in one grouped GEMM.

That stores its results by columns, so each product here is the transposed one.
"""

import numpy as np

from msparse._base.arrays import Array
from msparse._base.csr_index import CSRIndex
from msparse._base.gemm_table import Products
from msparse.kernels_cuda.gemm import address_of, bind_gemm
from msparse.kernels_cuda.sorting import gather
from msparse.kernels_cuda.storage import contiguous, empty, to_host
from msparse.kernels_cuda.sums import column_sums


def convolve(targets: CSRIndex, sources: CSRIndex, x: Array, weights: Array, bias: Array) -> Array:
    rows, weights = gather(x, sources.indices), contiguous(weights)
    offsets, depth, width = weights.shape
    terms, (starts, counts) = empty((targets.nnz, width), x.dtype), targets.plan(_segments)
    left = _start(weights) + np.arange(offsets) * depth * width, 1, width
    right = _start(rows) + starts * depth, 1, depth
    fields = width, counts, depth, *left, *right, _start(terms) + starts * width, width
    bind_gemm(Products.plain(offsets, x.dtype, *fields), x.dtype)()
    out = column_sums(targets, terms, x.dtype)
    out += bias
    return out


def convolution_weights(targets: CSRIndex, sources: CSRIndex, x: Array, gradient: Array) -> Array:
    rows, terms = gather(x, sources.indices), gather(gradient, targets.indices)
    depth, width, (starts, counts) = x.shape[1], gradient.shape[1], targets.plan(_segments)
    out = empty((targets.rows, depth, width), x.dtype)
    left = _start(terms) + starts * width, 1, width
    right = _start(rows) + starts * depth, depth, 1
    places = _start(out) + np.arange(targets.rows) * depth * width
    fields = width, depth, counts, *left, *right, places, width
    bind_gemm(Products.plain(targets.rows, x.dtype, *fields), x.dtype)()
    return out


def _segments(pairs: CSRIndex) -> tuple[Array, Array]:
    """Where each offset's pairs start, and how many they are, on the host."""
    bounds = to_host(pairs.indptr).astype(np.int64)
    return bounds[:-1], np.diff(bounds)


def _start(array: Array) -> int:
    return address_of(array) // array.itemsize
