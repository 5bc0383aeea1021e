"""The product with a dask.array, as a graph. A tuple that starts with a function is a call."""

import uuid
from bisect import bisect_left, bisect_right
from itertools import accumulate, pairwise, product
from typing import Any

from msparse._base.arrays import DType
from msparse._base.imports import import_whole
from msparse.interop.dask import _blocks
from msparse.interop.dask._cluster import PlacedBlocks

_PREFIXES = "msparse-product", _blocks.PICK, _blocks.WANTED, "msparse-part", "msparse-share"


def lazy_product(placed: PlacedBlocks, axis: int, operand: Any, dtype: DType) -> Any:
    """The product with an operand along the blocks' `axis`. Each chunk lies beside a block."""
    # Columns are cut in proportion to rows, so that a square matrix has only one chunking.
    length, height = placed.shape[1 - axis], max(placed.shape[0], 1)
    cuts = [*(start * length // height for start in placed.starts[:-1]), length]
    blocks = list(zip(placed.futures, placed.outlines, placed.starts[:-1], strict=True))
    tasks = _Tasks(uuid.uuid4().hex, blocks, axis, cuts, operand.name, operand.chunks, dtype)
    graph = type(operand.dask).from_collections(tasks.name, tasks, [operand])
    return import_whole("dask.array").Array(graph, tasks.name, tasks.chunks, dtype)


class _Tasks(dict[object, object]):
    """They can grow as the blocks squared, so the scheduler gets only their arguments."""

    def __init__(self, *arguments: Any) -> None:
        token, blocks, axis, cuts, operand, (heights, *widths), dtype = self._arguments = arguments
        self.name, pick, wanted, part, share = (f"{prefix}-{token}" for prefix in _PREFIXES)
        lengths = {at: b - a for at, (a, b) in enumerate(pairwise(cuts)) if a < b} or {0: 0}
        self.chunks = tuple(lengths.values()), *widths
        edges, apart = [0, *accumulate(heights)], self._apart
        for column in product(*(range(len(each)) for each in widths)):
            width = [widths[0][at] for at in column]
            shares: list[list[object]] = [[] for _ in blocks]
            for index, (block, outline, top) in enumerate(blocks):
                call, pieces = (_blocks.call, block, outline.checksum), []
                for at, (start, stop, rows) in _reached(outline, top, axis, edges).items():
                    used = _blocks.used, block, axis, start, stop
                    rows = rows or apart(used, wanted, index, at)
                    piece = _blocks.pick, (operand, at, *column), (stop - start, *width), rows
                    is_whole = rows == slice(0, stop - start)
                    pieces.append(piece if is_whole else apart(piece, pick, index, at, *column))
                result = *call, _blocks.multiply, axis, dtype, *pieces
                homes = _reached(outline, top, 1 - axis, cuts)
                source = apart(result, part, index, *column) if homes.keys() - {index} else result
                for at, (start, stop, _) in homes.items():
                    own = *call, _blocks.share, 1 - axis, start, stop, source
                    shares[at].append(own if at == index else apart(own, share, index, at, *column))
            for number, at in enumerate(lengths):
                chunk = _blocks.chunk, blocks[at][0], (lengths[at], *width), dtype, *shares[at]
                apart(chunk, self.name, number, *column)

    def _apart(self, task: object, *key: object) -> object:
        """Only a task with a key of its own can run on another worker than the one it serves."""
        self[key] = task
        return key

    def __reduce__(self) -> tuple[Any, ...]:
        return _Tasks, self._arguments


def _reached(outline: _blocks.Outline, top: int, axis: int, edges: list[int]) -> dict[int, Any]:
    """For each chunk that a block reaches: its ends, and the rows used if they are one run."""
    origin = 0 if axis else top
    has_gaps = sum(map(len, outline.spans[axis])) > outline.counts[axis]
    found: dict[int, Any] = {}
    for span in outline.spans[axis]:
        first, last = origin + span.start, origin + span.stop
        for at in range(bisect_right(edges, first) - 1, bisect_left(edges, last)):
            start, stop = edges[at : at + 2]
            rows = slice(max(first, start) - start, min(last, stop) - start)
            found[at] = start - origin, stop - origin, None if has_gaps or at in found else rows
    return found
