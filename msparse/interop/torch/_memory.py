"""What was derived from index tensors, kept so that it serves the next step too.

PyTorch's version counter misses a write to the array that a tensor was made from, so the tensors
are compared with a copy on every use. A CSR pattern's own arrays serve as that copy if they can.
"""

import functools
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from msparse._base.arrays import Array
from msparse._base.plans import PlanCache
from msparse._core.backends import copied, device_of, kernels_for
from msparse._core.patterns.pattern import CSRPattern
from msparse._exchange.torch_tensors import array_of
from msparse.interop.torch._gpu import as_pytorch, device_of_tensor
from msparse.interop.torch._library import Tensor, torch

_Derived = TypeVar("_Derived")
_MOST_COPIES, _MOST_MEMOS = 8, 128  # for one storage, whose views may be many and overlap
_MOST_BORROWED = 8
_LONGEST_DESCENT = 4  # or edges that each step rewrites would keep the memos of the first
_Home: TypeAlias = tuple["_Memos", tuple[Hashable, ...]]  # where memos are kept, and their tags


class _Memo(NamedTuple):
    copies: list[Array]
    derived: Any


class _Memos(PlanCache):
    """The memos of one storage, which are dropped when it dies, and by `empty_cache`."""

    def __init__(self, storage: torch.UntypedStorage, address: int) -> None:
        super().__init__()
        self.home: _Home | None = None
        self._most_bytes = _MOST_COPIES * storage.nbytes()
        # The callback of a WeakKeyDictionary is Python code, which could swallow a Ctrl-C.
        self._watcher = weakref.ref(storage, functools.partial(_by_address.pop, address))

    def replace(self, memo: _Memo, *key: Hashable) -> None:
        memos = {**self._plans, key: memo}
        nbytes = sum(each.copies[0].nbytes for each in memos.values())
        is_full = len(memos) > _MOST_MEMOS or nbytes > self._most_bytes
        self._plans = {key: memo} if is_full else memos


_by_address: dict[int, _Memos] = {}
_borrowed = PlanCache()


def remembered(
    name: Hashable, tensors: Sequence[Tensor], derive: Callable[[], _Derived]
) -> _Derived:
    """`derive()`, computed again only for another `name`, or if the tensors' contents have changed.

    It is kept while the first tensor's memory lives, so it must not refer to that memory. Each
    stream derives its own, since it may hold torch tensors, whose memory belongs to one stream.
    """
    first, (memos, tag) = tensors[0], _home_of(tensors[0])
    with as_pytorch(device_of_tensor(first)) as stream:
        key = name, tag, stream, first.storage_offset(), len(tensors)
        memo, arrays = memos.kept(*key), [array_of(each, "an index") for each in tensors]
        if memo is None or not all(map(_is_equal, memo.copies, arrays)):
            derived = derive()
            memo = _Memo([_copy_of(array, derived) for array in arrays], derived)
            memos.replace(memo, *key)
    return memo.derived


def share_memos(tensor: Tensor, source: Tensor, tag: Hashable) -> None:
    """Keep a short-lived tensor's memos with those of `source`, for the next with this tag."""
    (home, earlier), own = _home_of(source), _memos_of(tensor)
    if own is not home and own is not _memos_of(source) and len(earlier) < _LONGEST_DESCENT:
        own.home = home, (*earlier, tag)


def _memos_of(tensor: Tensor) -> _Memos:
    storage = tensor.untyped_storage()
    if (memos := _by_address.get(address := storage.data_ptr())) is None:
        memos = _by_address[address] = _Memos(storage, address)
    return memos


def _home_of(tensor: Tensor) -> _Home:
    memos = _memos_of(tensor)
    return memos.home or (memos, ())


def _is_equal(copy: Array, array: Array) -> bool:
    device = device_of(copy)
    if copy.shape != array.shape or copy.dtype != array.dtype or device_of(array) is not device:
        return False
    return kernels_for(device).same_bits(copy, array)


def _copy_of(array: Array, derived: object) -> Array:
    if isinstance(derived, CSRPattern):
        for own in derived.csr.indices, derived.csr.indptr:
            if _is_equal(own, array):
                return own
    return copied(array)


def hold_if_borrowed(tensor: Tensor) -> None:
    """Keep a wrapper of a NumPy array alive, and with it the memos of its memory.

    A compiled function wraps the array anew in each call.
    """
    storage = tensor.untyped_storage()
    if storage.data_ptr() not in _by_address and not storage.resizable():
        _borrowed.plan(_recent).append(tensor)


def _recent(_: PlanCache) -> deque[Tensor]:
    return deque(maxlen=_MOST_BORROWED)
