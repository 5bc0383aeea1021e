"""The product with a dask.array, as a graph. A tuple that starts with a function is a call."""

import itertools
import uuid
from bisect import bisect_left, bisect_right
from typing import Any

from msparse._base.arrays import DType
from msparse._base.imports import import_whole
from msparse.interop.dask import _blocks
from msparse.interop.dask._cluster import PlacedBlocks


def lazy_product(placed: PlacedBlocks, axis: int, operand: Any, dtype: DType) -> Any:
    """The product with an operand along the blocks' `axis`. Each chunk lies beside a block."""
    prefixes = "msparse-product", _blocks.PICK, _blocks.WANTED, "msparse-part", "msparse-share"
    product, pick, wanted, part, share = (f"{prefix}-{uuid.uuid4().hex}" for prefix in prefixes)
    edges = [0, *itertools.accumulate(operand.chunks[0])]
    # Columns are cut in proportion to rows, so that a square matrix has only one chunking.
    length, height = placed.shape[1 - axis], max(placed.shape[0], 1)
    cuts = [*(start * length // height for start in placed.starts[:-1]), length]
    lengths = {at: b - a for at, (a, b) in enumerate(itertools.pairwise(cuts)) if a < b} or {0: 0}
    tasks: dict[object, object] = {}

    def apart(task: object, *key: object) -> object:
        """Only a task with a key of its own can run on another worker than the one it serves."""
        tasks[key] = task
        return key

    for column in itertools.product(*map(range, operand.numblocks[1:])):
        width = [operand.chunks[1][at] for at in column]
        shares: list[list[object]] = [[] for _ in placed.futures]
        for index, block in enumerate(placed.futures):
            checked, pieces = placed.arguments(index), []
            for at, (start, stop, rows) in _reached(placed, index, axis, edges).items():
                rows = rows or apart((_blocks.used, block, axis, start, stop), wanted, index, at)
                piece = _blocks.pick, (operand.name, at, *column), (stop - start, *width), rows
                is_whole = rows == slice(0, stop - start)
                pieces.append(piece if is_whole else apart(piece, pick, index, at, *column))
            result = _blocks.call, *checked, _blocks.multiply, axis, dtype, *pieces
            homes = _reached(placed, index, 1 - axis, cuts)
            source = apart(result, part, index, *column) if homes.keys() - {index} else result
            for at, (start, stop, _) in homes.items():
                task = _blocks.call, *checked, _blocks.share, 1 - axis, start, stop, source
                shares[at].append(task if at == index else apart(task, share, index, at, *column))
        for number, at in enumerate(lengths):
            chunk = _blocks.chunk, placed.futures[at], (lengths[at], *width), dtype, *shares[at]
            apart(chunk, product, number, *column)

    layers = import_whole("dask.highlevelgraph").HighLevelGraph
    graph = layers.from_collections(product, tasks, [operand])
    chunks = tuple(lengths.values()), *operand.chunks[1:]
    return import_whole("dask.array").Array(graph, product, chunks, dtype)


def _reached(placed: PlacedBlocks, index: int, axis: int, edges: list[int]) -> dict[int, Any]:
    """For each chunk that a block reaches: its ends, and the rows used if they are one run."""
    outline, origin = placed.outlines[index], 0 if axis else placed.starts[index]
    has_gaps = sum(map(len, outline.spans[axis])) > outline.counts[axis]
    found: dict[int, Any] = {}
    for span in outline.spans[axis]:
        first, last = origin + span.start, origin + span.stop
        for at in range(bisect_right(edges, first) - 1, bisect_left(edges, last)):
            start, stop = edges[at : at + 2]
            rows = slice(max(first, start) - start, min(last, stop) - start)
            found[at] = start - origin, stop - origin, None if has_gaps or at in found else rows
    return found
