"""What was derived from index tensors, kept so that it serves the next step too.

PyTorch's version counter misses a write to the array that a tensor was made from, so the tensors
are compared with a copy on every use.
"""

import functools
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

from msparse._base.plans import PlanCache
from msparse._exchange.torch_tensors import array_of
from msparse.interop.torch._library import Tensor, torch

_Derived = TypeVar("_Derived")
_MOST_COPIES, _MOST_MEMOS = 8, 128  # for one storage, whose views may be many and overlap
_MOST_BORROWED = 8


class _Copy:
    """A tensor's contents. On the CPU they are bytes, whose comparison is the quickest."""

    def __init__(self, tensor: Tensor) -> None:
        self._form = tensor.shape, tensor.dtype, tensor.device
        self._contents = bytearray(_buffer(tensor)) if tensor.is_cpu else tensor.clone()

    def matches(self, tensor: Tensor) -> bool:
        if self._form != (tensor.shape, tensor.dtype, tensor.device):
            return False
        return self._contents == _buffer(tensor) if tensor.is_cpu else tensor.equal(self._contents)


def _buffer(tensor: Tensor) -> memoryview:
    return array_of(tensor.contiguous(), "an index").data


class _Memo(NamedTuple):
    nbytes: int  # of the first tensor
    copies: list[_Copy]
    derived: Any


class _Droppable(PlanCache):
    """A cache that `empty_cache` clears along with all plans."""

    def _admits(self, plan: object) -> bool:
        return True


class _Memos(_Droppable):
    """The memos of one storage, which are dropped when it dies."""

    def __init__(self, storage: torch.UntypedStorage, address: int) -> None:
        super().__init__()
        self._most_bytes = _MOST_COPIES * storage.nbytes()
        # The callback of a WeakKeyDictionary is Python code, which could swallow a Ctrl-C.
        self._watcher = weakref.ref(storage, functools.partial(_by_address.pop, address))

    def replace(self, memo: _Memo, *key: Hashable) -> None:
        memos = self._plans | {key: memo}
        nbytes = sum(each.nbytes for each in memos.values())
        is_full = len(memos) > _MOST_MEMOS or nbytes > self._most_bytes
        self._plans = {key: memo} if is_full else memos


_by_address: dict[int, _Memos] = {}
_borrowed = _Droppable()


def remembered(
    derive: Callable[..., _Derived], tensors: Sequence[Tensor], *constants: Hashable
) -> _Derived:
    """`derive(*tensors, *constants)`, computed again only if the tensors' contents have changed.

    It is kept while the first tensor's memory lives, so it must not refer to that memory.
    """
    first, storage = tensors[0], tensors[0].untyped_storage()
    key, address = (derive, first.storage_offset(), len(tensors), *constants), storage.data_ptr()
    if (memos := _by_address.get(address)) is None:
        memos = _by_address[address] = _Memos(storage, address)
    memo = memos.kept(*key)
    if memo is None or not all(map(_Copy.matches, memo.copies, tensors)):
        memo = _Memo(first.nbytes, list(map(_Copy, tensors)), derive(*tensors, *constants))
        memos.replace(memo, *key)
    return memo.derived


def hold_if_borrowed(tensor: Tensor) -> None:
    """Keep a wrapper of a NumPy array alive, and with it the memos of its memory.

    A compiled function wraps the array anew in each call.
    """
    storage = tensor.untyped_storage()
    if storage.data_ptr() not in _by_address and not storage.resizable():
        _borrowed.plan(_recent).append(tensor)


def _recent(_: PlanCache) -> deque[Tensor]:
    return deque(maxlen=_MOST_BORROWED)
