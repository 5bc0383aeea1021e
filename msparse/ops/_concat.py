"""MindSpore's concatenation."""

from collections.abc import Sequence

from msparse._core.scoping import scoped
from msparse._shapes import as_axis
from msparse._tensors.coo import COOTensor
from msparse._toolbox.stacking import as_blocks, joined


@scoped
def coo_concat(sp_input: Sequence[COOTensor], concat_dim: int = 0) -> COOTensor:
    """Two or more COO tensors, end to end along `concat_dim`."""
    blocks = as_blocks(sp_input, "sp_input")
    for position, block in enumerate(blocks):
        if not isinstance(block, COOTensor):
            raise TypeError(f"sp_input[{position}] must be a COOTensor, not {type(block).__name__}")
    if len(blocks) < 2:
        raise ValueError("sp_input must hold at least two tensors")
    return joined(blocks, (as_axis(concat_dim, sp_input[0].ndim),))
