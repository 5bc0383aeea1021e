"""Blocks of sixteen elements in vector registers, and a sorting network for signed keys.

A block is named by a contiguous array and the offset of its first element. No bound is checked.
"""

from collections.abc import Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from msparse._base.arrays import Array
from msparse.kernels_cpu.compiler.intrinsics import address, call_llvm, splat
from msparse.kernels_cpu.compiler.jit import inlined

BLOCK = 16
_LANES = range(BLOCK)
_SPAN = types.UniTuple(types.intp, 2)


class _Blocks:
    """Emits the instructions for the blocks of one array, whose elements it takes for integers."""

    def __init__(self, context: Any, builder: Any, kind: Any, array: Any) -> None:
        self.builder = builder
        self.bits = 8 * context.get_abi_sizeof(context.get_data_type(kind.dtype))
        self.type = ir.VectorType(ir.IntType(self.bits), BLOCK)
        self.at = lambda offset: address(context, builder, kind, array, offset)

    def load(self, offset: Any) -> Any:
        return self.builder.load(self.at(offset), align=1, typ=self.type)

    def load_span(self, span: Any) -> tuple[Any, Any]:
        """The first elements from `span[0]` to `span[1]`, and which lanes hold one."""
        first, last = cgutils.unpack_tuple(self.builder, span)
        length = self.builder.trunc(self.builder.sub(last, first), cgutils.int32_t)
        lanes = ir.VectorType(cgutils.int32_t, BLOCK)(list(_LANES))
        is_read = self.builder.icmp_signed("<", lanes, splat(self.builder, length, BLOCK))
        operands = self.at(first), cgutils.int32_t(1), is_read, self.type(None)
        name = f"llvm.masked.load.v{BLOCK}i{self.bits}.p0"
        return call_llvm(self.builder, name, self.type, *operands), is_read

    def store(self, block: Any, offset: Any) -> None:
        self.builder.store(block, self.at(offset), align=1)

    def repeat(self, number: Any) -> Any:
        return splat(self.builder, self.builder.trunc(number, self.type.element), BLOCK)

    def pick(self, first: Any, second: Any, lanes: Iterable[int]) -> Any:
        """Lanes from `BLOCK` on are those of `second`."""
        mask = ir.VectorType(cgutils.int32_t, BLOCK)(list(lanes))
        return self.builder.shuffle_vector(first, second, mask)

    def ordered(self, first: Any, second: Any) -> list[Any]:
        names = (f"llvm.{extreme}.v{BLOCK}i{self.bits}" for extreme in ("smin", "smax"))
        return [call_llvm(self.builder, name, self.type, first, second) for name in names]


@intrinsic
def repeat(_: Any, target: Any, offset: Any, source: Any, position: Any) -> Any:
    """Fill a block with `source[position]`."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        origin = _Blocks(context, builder, source, operands[2])
        element = builder.load(origin.at(operands[3]), align=1, typ=origin.type.element)
        _Blocks(context, builder, target, operands[0]).store(origin.repeat(element), operands[1])

    return types.void(target, types.intp, source, types.intp), generate


@intrinsic
def copy(_: Any, target: Any, offset: Any, source: Any, span: Any) -> Any:
    """Fill a block from `source[span[0]:span[1]]`, reading nothing past that span."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        block, _ = _Blocks(context, builder, source, operands[2]).load_span(operands[3])
        _Blocks(context, builder, target, operands[0]).store(block, operands[1])

    return types.void(target, types.intp, source, _SPAN), generate


@intrinsic
def copy_tagged(_: Any, keys: Any, offset: Any, source: Any, span: Any, shift: Any) -> Any:
    """`copy`, of `number << shift | its position in keys`. The largest key pads the block."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        target = _Blocks(context, builder, keys, operands[0])
        origin = _Blocks(context, builder, source, operands[2])
        numbers, is_read = origin.load_span(operands[3])
        resize = builder.zext if target.bits > origin.bits else builder.trunc
        shifted = builder.shl(resize(numbers, target.type), target.repeat(operands[4]))
        positions = builder.add(target.repeat(operands[1]), target.type(list(_LANES)))
        largest = target.type([keys.dtype.maxval] * BLOCK)
        target.store(builder.select(is_read, builder.or_(shifted, positions), largest), operands[1])

    return types.void(keys, types.intp, source, _SPAN, types.intp), generate


@intrinsic
def mark_changes(_: Any, keys: Any, offset: Any, earlier: Any, shift: Any) -> Any:
    """A bit for each key that, without its tag, differs from the one before.

    The block at `earlier` ends with the key before the first.
    """

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        blocks = _Blocks(context, builder, keys, operands[0])
        own, before = map(blocks.load, operands[1:3])
        neighbours = blocks.pick(before, own, range(BLOCK - 1, 2 * BLOCK - 1))
        changes = builder.lshr(builder.xor(own, neighbours), blocks.repeat(operands[3]))
        marks = builder.icmp_unsigned("!=", changes, blocks.type(None))
        return builder.zext(builder.bitcast(marks, ir.IntType(BLOCK)), cgutils.intp_t)

    return types.intp(keys, *[types.intp] * 3), generate


def _network(*stages: int) -> Any:
    """In each stage, a lane is compared with the one whose number differs in the stage's bits."""

    def compare_lanes(_: Any, keys: Any, offset: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
            blocks = _Blocks(context, builder, keys, operands[0])
            block = blocks.load(operands[1])
            for bits in stages:
                partners = blocks.pick(block, block, (lane ^ bits for lane in _LANES))
                sides = (lane + BLOCK * (lane > lane ^ bits) for lane in _LANES)
                lesser, greater = blocks.ordered(block, partners)
                block = blocks.pick(lesser, greater, sides)
            blocks.store(block, operands[1])

        return types.void(keys, types.intp), generate

    return intrinsic(compare_lanes)


_sort_block = _network(1, 3, 1, 7, 2, 1, 15, 4, 2, 1)
_finish_block = _network(8, 4, 2, 1)  # which sorts one that rises and falls only once


@intrinsic(prefer_literal=True)
def _exchange(_: Any, keys: Any, low: Any, high: Any, reverses: Any) -> Any:
    """Leave the lesser of each lane in the block at `low`, and the greater in that at `high`."""

    def generate(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        blocks = _Blocks(context, builder, keys, operands[0])
        first, second = map(blocks.load, operands[1:3])
        if reverses.literal_value:
            second = blocks.pick(second, second, reversed(_LANES))
        for block, offset in zip(blocks.ordered(first, second), operands[1:3], strict=True):
            blocks.store(block, offset)

    return types.void(keys, types.intp, types.intp, reverses), generate


@inlined
def sort(keys: Array, count: int) -> None:
    """Batcher's bitonic sort of the first `count` keys. It pads them with a block of the largest.

    Every comparison puts the greater key last, so blocks past the end can be left out.
    """
    copy_tagged(keys, count, keys, (0, 0), 0)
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
