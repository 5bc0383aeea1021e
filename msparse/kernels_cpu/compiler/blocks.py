"""Blocks of sixteen elements in vector registers, and a sorting network for signed keys.

A block is named by a contiguous array and the offset of its first element. No bound is checked.
"""

from collections.abc import Iterable

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import intp, types, void
from numba.core import cgutils

from msparse._base.arrays import Array
from msparse.kernels_cpu.compiler.instructions import (
    WORD,
    Elements,
    call_llvm,
    instruction,
    load_masked,
    shuffle,
    splat,
)
from msparse.kernels_cpu.compiler.jit import inlined

BLOCK = 16
_LANES = range(BLOCK)
_SPAN = types.UniTuple(intp, 2)


class _Blocks:
    """Emits the instructions for the blocks of one array, whose elements it takes for integers."""

    def __init__(self, builder: IRBuilder, array: Elements) -> None:
        self.builder, self.array = builder, array
        self.type = ir.VectorType(ir.IntType(array.bits), BLOCK)

    def load(self, offset: Value) -> Value:
        return self.builder.load(self.array.at(offset), align=1, typ=self.type)

    def load_span(self, first: Value, last: Value) -> tuple[Value, Value]:
        """The first elements from `first` to `last`, and which lanes hold one."""
        length = self.builder.trunc(self.builder.sub(last, first), cgutils.int32_t)
        lanes = ir.VectorType(cgutils.int32_t, BLOCK)(list(_LANES))
        is_read = self.builder.icmp_signed("<", lanes, splat(self.builder, length, BLOCK))
        return load_masked(self.builder, self.array.at(first), self.type, is_read), is_read

    def store(self, block: Value, offset: Value) -> None:
        self.builder.store(block, self.array.at(offset), align=1)

    def repeat(self, number: Value) -> Value:
        return splat(self.builder, self.builder.trunc(number, self.type.element), BLOCK)

    def ordered(self, first: Value, second: Value) -> list[Value]:
        """The lesser of each lane, and the greater."""
        names = (f"llvm.{extreme}.v{BLOCK}i{self.array.bits}" for extreme in ("smin", "smax"))
        return [call_llvm(self.builder, name, self.type, first, second) for name in names]

    def sort_lanes(self, offset: Value, stages: Iterable[int]) -> None:
        """In each stage, a lane is compared with the one whose number differs in those bits."""
        block = self.load(offset)
        for bits in stages:
            partners = shuffle(self.builder, (lane ^ bits for lane in _LANES), block)
            sides = (lane + BLOCK * (lane > lane ^ bits) for lane in _LANES)
            block = shuffle(self.builder, sides, *self.ordered(block, partners))
        self.store(block, offset)


@instruction(lambda out, _, source, __: void(out, intp, source, intp))
def repeat(builder: IRBuilder, out: Elements, offset: Value, source: Elements, at: Value) -> None:
    """Fill a block with `source[at]`."""
    blocks = _Blocks(builder, out)
    element = builder.load(source.at(at), align=1, typ=blocks.type.element)
    blocks.store(blocks.repeat(element), offset)


@instruction(lambda out, _, source, __: void(out, intp, source, _SPAN))
def copy(
    builder: IRBuilder, out: Elements, offset: Value, source: Elements, span: list[Value]
) -> None:
    """Fill a block from `source[span[0]:span[1]]`, reading nothing past that span."""
    block, _ = _Blocks(builder, source).load_span(*span)
    _Blocks(builder, out).store(block, offset)


@instruction(lambda keys, _, source, *__: void(keys, intp, source, _SPAN, intp))
def copy_tagged(
    builder: IRBuilder, keys: Elements, at: Value, source: Elements, span: list[Value], shift: Value
) -> None:
    """`copy` each number as `number << shift | its position in keys`. The largest key pads them."""
    blocks = _Blocks(builder, keys)
    numbers, is_read = _Blocks(builder, source).load_span(*span)
    resize = builder.zext if keys.bits > source.bits else builder.trunc
    shifted = builder.shl(resize(numbers, blocks.type), blocks.repeat(shift))
    positions = builder.add(blocks.repeat(at), blocks.type(list(_LANES)))
    largest = blocks.type([2 ** (keys.bits - 1) - 1] * BLOCK)
    blocks.store(builder.select(is_read, builder.or_(shifted, positions), largest), at)


@instruction(lambda keys, *_: intp(keys, intp, intp, intp))
def mark_changes(
    builder: IRBuilder, keys: Elements, offset: Value, earlier: Value, shift: Value
) -> Value:
    """A bit for each key that, without its tag, differs from the one before.

    The block at `earlier` ends with the key before the first.
    """
    blocks = _Blocks(builder, keys)
    own = blocks.load(offset)
    neighbours = shuffle(builder, range(BLOCK - 1, 2 * BLOCK - 1), blocks.load(earlier), own)
    changes = builder.lshr(builder.xor(own, neighbours), blocks.repeat(shift))
    marks = builder.icmp_unsigned("!=", changes, blocks.type(None))
    return builder.zext(builder.bitcast(marks, ir.IntType(BLOCK)), WORD)


@instruction(lambda keys, _: void(keys, intp))
def _sort_block(builder: IRBuilder, keys: Elements, offset: Value) -> None:
    _Blocks(builder, keys).sort_lanes(offset, (1, 3, 1, 7, 2, 1, 15, 4, 2, 1))


@instruction(lambda keys, _: void(keys, intp))
def _finish_block(builder: IRBuilder, keys: Elements, offset: Value) -> None:
    """Sort a block whose keys rise and fall only once."""
    _Blocks(builder, keys).sort_lanes(offset, (8, 4, 2, 1))


@instruction(lambda keys, _, __, reverses: void(keys, intp, intp, reverses), takes_constants=True)
def _exchange(builder: IRBuilder, keys: Elements, low: Value, high: Value, reverses: bool) -> None:
    """Leave the lesser of each lane in the block at `low`, and the greater in that at `high`."""
    blocks = _Blocks(builder, keys)
    first, second = blocks.load(low), blocks.load(high)
    if reverses:
        second = shuffle(builder, reversed(_LANES), second)
    lesser, greater = blocks.ordered(first, second)
    blocks.store(lesser, low)
    blocks.store(greater, high)


@inlined
def sort(keys: Array, count: int) -> None:
    """Sort the first `count` keys. It overwrites a block after them."""
    pad(keys, count)
    sort_padded(keys, count)


@inlined
def pad(keys: Array, count: int) -> None:
    """Fill the block after the first `count` keys with the largest key."""
    copy_tagged(keys, count, keys, (0, 0), 0)


@inlined
def sort_padded(keys: Array, count: int) -> None:
    """Batcher's bitonic sort, of keys that are padded.

    Every comparison puts the greater key last, so blocks past the end can be left out.
    """
    for offset in range(0, count, BLOCK):
        _sort_block(keys, offset)
    run = BLOCK  # the length of the runs that are sorted
    while run < count:
        high = run
        while high < count:
            _exchange(keys, high ^ (2 * run - BLOCK), high, True)
            high = high + BLOCK | run
        distance = run >> 1
        while distance >= BLOCK:
            high = distance
            while high < count:
                _exchange(keys, high - distance, high, False)
                high = high + BLOCK | distance
            distance >>= 1
        for offset in range(0, count, BLOCK):
            _finish_block(keys, offset)
        run *= 2
