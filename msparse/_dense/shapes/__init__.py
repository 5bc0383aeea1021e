"""Indexing, joining and changing shapes."""

from msparse._dense.shapes.adding import index_add
from msparse._dense.shapes.joining import cat, chunk, split, stack
from msparse._dense.shapes.layout import (
    clone,
    flatten,
    permute,
    reshape,
    squeeze,
    t,
    transpose,
    unsqueeze,
)
from msparse._dense.shapes.reading import gather, index_select, masked_select
