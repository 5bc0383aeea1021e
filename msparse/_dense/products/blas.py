"""Grouped GEMM in the form of BLAS: checking its arguments and buffers, and binding them."""

import numbers
from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, NoReturn

import numpy as np

from msparse._base import dtypes
from msparse._base.arrays import Array, DType, first_true
from msparse._base.devices import CPU
from msparse._base.gemm_table import Buffers, Products
from msparse._base.shapes import as_integer
from msparse._core.autograd.graph import is_recording
from msparse._core.autograd.views import note_write, require_own_elements
from msparse._core.backends import device_of, is_gpu_array, kernels_for, transfer, working_on
from msparse._core.handles import Dense, DenseLike
from msparse._core.operands import from_array, from_python, is_python_data
from msparse._dense.products.overlap import Regions, find_conflict

_LARGEST = 2**62
_NAMES = "abc"
_get_history = attrgetter("_history")


class Layout(NamedTuple):
    """How one operand lies in its buffers, with an item in each field for each group."""

    rows: Array
    columns: Array
    leading: Array

    @property
    def needed(self) -> Array:
        """The elements up to the last one used, as floats, which cannot overflow."""
        return np.where(
            self.rows * 1.0 * self.columns, (self.columns - 1.0) * self.leading + self.rows, 0
        )


class Groups(NamedTuple):
    transposes_a: Array
    transposes_b: Array
    m: Array
    n: Array
    k: Array
    alpha: Array
    beta: Array
    sizes: Array
    layouts: dict[str, Layout]


def as_list(items: Iterable[object], name: str) -> list[Any]:
    try:
        return list(items)
    except TypeError:
        raise TypeError(f"{name} must be a list, not {type(items).__name__}") from None


def _per_group(items: Iterable[object], name: str, count: int | None) -> list[Any]:
    listed = as_list(items.tolist() if hasattr(items, "tolist") else items, name)
    if count is not None and len(listed) != count:
        raise ValueError(f"{name} has {len(listed)} items, but group_size has {count} groups")
    return listed


def _counts(items: Iterable[object], name: str, count: int | None) -> Array:
    listed = _per_group(items, name, count)
    if set(map(type, listed)) - {int}:
        listed = [as_integer(item, f"group {group}: {name}") for group, item in enumerate(listed)]
    if listed and not 0 <= min(listed) <= max(listed) <= _LARGEST:
        group = next(group for group, item in enumerate(listed) if not 0 <= item <= _LARGEST)
        raise ValueError(f"group {group}: {name} is {listed[group]}, but must be from 0 to 2**62")
    return np.array(listed, np.int64)


def _transposes(items: Iterable[object], name: str, count: int) -> Array:
    listed = _per_group(items, name, count)
    for group, item in enumerate(listed):
        if not (isinstance(item, str) and item in ("N", "T")):
            error = ValueError if isinstance(item, str) else TypeError
            raise error(f"group {group}: {name} must be 'N' or 'T', not {item!r}")
    return np.array([item == "T" for item in listed], bool)


def _scales(items: Iterable[object], name: str, count: int) -> Array:
    listed = _per_group(items, name, count)
    for group, item in enumerate(listed):
        if type(item) is not float and not isinstance(item, numbers.Real):
            raise TypeError(f"group {group}: {name} must be a real number, not {item!r}")
        if type(item) is int and item.bit_length() > 1023:
            raise ValueError(f"group {group}: {name} is too large for a float")
    return np.array(listed, np.float64)


class GroupedGemm:
    """`c[i] = alpha[g] * op(a[i]) @ op(b[i]) + beta[g] * c[i]`, checked once and run many times.

    Every argument but the buffers has an item for each group `g`. The plan keeps its buffers alive.

    Args:
        transa, transb: "T" if op transposes `a` or `b`, and "N" if it does not.
        m, n, k: op(a) is m by k, and op(b) is k by n.
        alpha, beta: The factors of the product and of `c`.
        a, b, c: Each lists `sum(group_size)` flat, column-major float32 or float64 buffers, group
            after group.
        lda, ldb, ldc: The distances between columns.
        group_size: The number of products in the group.

    Examples:
        >>> import msparse as ms
        >>> a, b, c = ms.tensor([1.0, 2.0, 3.0, 4.0]), ms.tensor([1.0, 10.0]), ms.zeros(2)
        >>> plan = ms.blas.GroupedGemm(
        ...     transa=["N"], transb=["N"], m=[2], n=[1], k=[2], alpha=[1.0], beta=[0.0],
        ...     a=[a], lda=[2], b=[b], ldb=[2], c=[c], ldc=[2], group_size=[1],
        ... )
        >>> plan.run()  # [[1, 3], [2, 4]] @ [1, 10]
        >>> c.tolist()
        [31.0, 42.0]
    """

    def __init__(
        self,
        transa: Sequence[str],
        transb: Sequence[str],
        m: Sequence[int],
        n: Sequence[int],
        k: Sequence[int],
        alpha: Sequence[float],
        a: Sequence[DenseLike],
        lda: Sequence[int],
        b: Sequence[DenseLike],
        ldb: Sequence[int],
        beta: Sequence[float],
        c: Sequence[DenseLike],
        ldc: Sequence[int],
        group_size: Sequence[int],
    ) -> None:
        sizes = _counts(group_size, "group_size", None)
        count = len(sizes)
        is_a, is_b = _transposes(transa, "transa", count), _transposes(transb, "transb", count)
        m, n, k = _counts(m, "m", count), _counts(n, "n", count), _counts(k, "k", count)
        layouts = {
            "a": Layout(np.where(is_a, k, m), np.where(is_a, m, k), _counts(lda, "lda", count)),
            "b": Layout(np.where(is_b, n, k), np.where(is_b, k, n), _counts(ldb, "ldb", count)),
            "c": Layout(m, n, _counts(ldc, "ldc", count)),
        }
        for name, (rows, _, leading) in layouts.items():
            if (group := first_true(leading < np.maximum(rows, 1))) is not None:
                raise ValueError(
                    f"group {group}: ld{name} is {leading[group]}, but must be at least "
                    f"{max(rows[group], 1)}, since {name} is stored with {rows[group]} rows"
                )
        scales = _scales(alpha, "alpha", count), _scales(beta, "beta", count)
        self._bind(Groups(is_a, is_b, m, n, k, *scales, sizes, layouts), a, b, c)

    def _bind(self, groups: Groups, *lists: Sequence[DenseLike]) -> None:
        """Check the buffers and plan the launch. A *position* counts through a, then b, then c."""
        self._count = count = sum(groups.sizes.tolist())
        named = zip(_NAMES, lists, strict=True)
        given = [buffer for name, items in named for buffer in _listed(items, name, count)]
        self._group_of = np.repeat(np.arange(len(groups.sizes)), groups.sizes)
        self._device, self._launch = CPU, None
        self._outputs: list[Dense] = []  # those that are tensors, whose writes autograd counts
        self._copies: dict[Hashable, tuple[Array, Array]] = {}  # of buffers that kernels cannot use
        self._copies_back: list[tuple[Array, Array]] = []
        if count:
            self._arrays = self._unwrapped(given)
            with working_on(self._device):
                self._launch = self._planned(groups)

    def run(self) -> None:
        """Update `c` from what the buffers hold now."""
        watched = list(filter(_get_history, self._outputs))
        _refuse_gradients(watched)
        if self._launch:
            with working_on(self._device):
                for original, copy in self._copies.values():
                    copy[...] = original
                self._launch()
                for original, copy in self._copies_back:
                    original[...] = copy
        for tensor in watched:
            note_write(tensor)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a GroupedGemm is bound to addresses, so it cannot be copied or pickled")

    def _name(self, position: int) -> str:
        operand, index = divmod(position, self._count)
        return f"group {self._group_of[index]}: {_NAMES[operand]}[{index}]"

    def _unwrapped(self, given: list[Any]) -> list[Array]:
        """The arrays, all on one device. The usual lists are handled without a Python loop."""
        kinds, first_output = set(map(type, given)), 2 * self._count
        if kinds == {np.ndarray}:
            return given
        if all(issubclass(kind, Dense) for kind in kinds):
            arrays = list(map(attrgetter("_array"), given))
            tensors, self._outputs = given, given[first_output:]
        else:
            arrays = [
                each if type(each) is np.ndarray else self._array_at(position, given)
                for position, each in enumerate(given)
            ]
            tensors = [each for each in given if isinstance(each, Dense)]
            self._outputs = [each for each in given[first_output:] if isinstance(each, Dense)]
        _refuse_gradients(filter(_get_history, tensors))
        if set(map(type, arrays)) != {np.ndarray}:
            self._device = device_of(arrays[first_output])
            for position, array in enumerate(arrays):
                if device_of(array) is not self._device:
                    found = f"is on {device_of(array)}, but c[0] is on {self._device}"
                    raise ValueError(f"{self._name(position)} {found}")
        return arrays

    def _array_at(self, position: int, given: list[Any]) -> Array:
        buffer = given[position]
        if isinstance(buffer, Dense):
            return buffer._array
        name, is_array = self._name(position), isinstance(buffer, np.ndarray)
        if position >= 2 * self._count and not (is_array or is_gpu_array(buffer)):
            raise TypeError(f"{name} is updated in place, so it must be a Tensor or an array")
        if is_python_data(buffer):
            output = self._array_at(2 * self._count, given)
            listed = from_python(buffer, name, dtypes.as_dtype(output.dtype))
            return transfer(listed, device_of(output))
        array = from_array(buffer, name)
        return np.asarray(buffer) if is_array else array  # never a copy

    def _planned(self, groups: Groups) -> Callable[[], None] | None:
        kernels = kernels_for(self._device)
        buffers = kernels.survey(self._arrays)
        dtype, is_foreign = self._checked_dtype(buffers)
        layouts = groups.layouts.values()
        rows, columns, leading = (
            np.concatenate([field[self._group_of] for field in fields])
            for fields in zip(*layouts, strict=True)
        )
        needed = np.concatenate([layout.needed[self._group_of] for layout in layouts])
        is_output = np.arange(len(needed)) >= 2 * self._count
        self._check_buffers(buffers, needed, is_output)

        with np.errstate(over="ignore"):
            alpha, beta = (
                scale.astype(dtype)[self._group_of] for scale in (groups.alpha, groups.beta)
            )
        m, n, k = (extent[self._group_of] for extent in (groups.m, groups.n, groups.k))
        is_used = is_output | np.tile((alpha != 0) & (m > 0) & (n > 0), 3)
        start, size = buffers.address.copy(), dtype.itemsize
        regions = Regions(
            buffers.address, rows * size, columns * is_used, leading * size, is_output
        )
        needs_copy = (is_foreign | (buffers.is_plain == 0)) & (needed > 0)
        for position in np.flatnonzero(needs_copy).tolist():
            start[position] = self._stage(position, int(needed[position]), dtype, regions)
        if conflict := find_conflict(regions):
            written, other = map(self._name, conflict)
            raise ValueError(
                f"{written} overlaps {other.replace(':', '')}: an output needs memory of its own"
            )

        (a, b, c), (lda, ldb, ldc) = np.split(start // size, 3), np.split(leading, 3)
        is_a, is_b = groups.transposes_a[self._group_of], groups.transposes_b[self._group_of]
        a_steps = np.where(is_a, lda, 1), np.where(is_a, 1, lda)
        b_steps = np.where(is_b, ldb, 1), np.where(is_b, 1, ldb)
        products = Products(m, n, k, a, *a_steps, b, *b_steps, c, ldc, alpha, beta).simplified()
        return kernels.bind_gemm(products, dtype) if len(products.m) else None

    def _checked_dtype(self, buffers: Buffers) -> tuple[DType, Array]:
        """The one dtype, and which buffers hold it in a foreign byte order."""
        first = 2 * self._count
        dtype = self._arrays[first].dtype.newbyteorder("=")
        if dtype not in (dtypes.float32, dtypes.float64):
            raise TypeError(f"{self._name(first)} must be float32 or float64, not {dtype}")
        is_foreign = np.full(len(self._arrays), not self._arrays[first].dtype.isnative)
        for position in np.flatnonzero(buffers.kind != buffers.kind[first]).tolist():
            found = self._arrays[position].dtype
            if found.newbyteorder("=") != dtype:
                raise TypeError(f"{self._name(position)} is {found}, but c[0] is {dtype}")
            is_foreign[position] = not found.isnative
        return dtypes.as_dtype(dtype), is_foreign

    def _check_buffers(self, buffers: Buffers, needed: Array, is_output: Array) -> None:
        if (position := first_true(buffers.ndim != 1)) is not None:
            shape = self._arrays[position].shape
            raise ValueError(f"{self._name(position)} must be flat, not of shape {shape}")
        if (position := first_true(buffers.length < needed)) is not None:
            raise ValueError(
                f"{self._name(position)} has {buffers.length[position]} elements, but its "
                f"sizes and leading dimension need {needed[position]:.0f}"
            )
        if (position := first_true(is_output & (buffers.is_writable == 0))) is not None:
            raise ValueError(f"{self._name(position)} is read-only")

    def _stage(self, position: int, needed: int, dtype: DType, regions: Regions) -> int:
        """Give a buffer that kernels cannot use a plain copy, and return the address of that."""
        original, size = self._arrays[position][:needed], dtype.itemsize
        (stride,), kernels = original.strides, kernels_for(self._device)
        key = kernels.address_of(original), stride, needed, original.dtype
        if key not in self._copies:
            self._copies[key] = original, kernels.empty((needed,), dtype)
        copy = self._copies[key][1]
        if not regions.is_written[position]:
            regions.runs[position] = 0  # it is copied before anything is written
            return kernels.address_of(copy)

        require_own_elements(original, self._name(position))
        shape = int(regions.runs[position]), int(regions.length[position]) // size
        leading = int(regions.pitch[position]) // size if shape[0] > 1 else 0
        as_strided = kernels.xp.lib.stride_tricks.as_strided
        matrix = as_strided(original, shape, (leading * stride, stride))
        self._copies_back.append((matrix, as_strided(copy, shape, (leading * size, size))))
        if stride != size:  # every element is a stretch of its own
            regions.start[position] += min(stride, 0) * (needed - 1)
            regions.length[position], regions.pitch[position] = size, abs(stride)
            regions.runs[position] = needed
        return kernels.address_of(copy)


def gemm_grouped_batched(
    transa: Sequence[str],
    transb: Sequence[str],
    m: Sequence[int],
    n: Sequence[int],
    k: Sequence[int],
    alpha: Sequence[float],
    a: Sequence[DenseLike],
    lda: Sequence[int],
    b: Sequence[DenseLike],
    ldb: Sequence[int],
    beta: Sequence[float],
    c: Sequence[DenseLike],
    ldc: Sequence[int],
    group_size: Sequence[int],
) -> None:
    """Update `c` in place, as one run of a `GroupedGemm` with these arguments does."""
    GroupedGemm(transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, group_size).run()


def _refuse_gradients(tensors: Iterable[Dense]) -> None:
    if is_recording(*tensors):
        raise RuntimeError(
            "a grouped GEMM records no gradient, but one of its buffers requires grad: "
            "run it under no_grad(), or use grouped_mm"
        )


def _listed(items: Iterable[object], name: str, count: int) -> list[Any]:
    buffers = as_list(items, name)
    if len(buffers) != count:
        raise ValueError(f"{name} has {len(buffers)} buffers, but group_size adds up to {count}")
    return buffers
