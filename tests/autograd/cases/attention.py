"""Finite-difference cases for attention."""

from support import sparse
from support.gradients import Case, numbers

from msparse.sparse.nn.functional import attention


def attention_case(name, mask_shape, format, **dense_masks):
    def attended(query, key, value):
        mask = sparse(numbers(*mask_shape) > -1, format, query.device)
        return attention(query, key, value, mask, **dense_masks)

    inputs = [numbers(2, 2, 2, 2), numbers(2, 2, 3, 2, seed=1), numbers(2, 2, 3, 1, seed=2)]
    return Case(f"attention with {name}", attended, inputs)


CASES = [
    attention_case("a shared mask", (2, 3), "csr"),
    attention_case("a hidden row", (4, 2, 3), "coo", attn_mask=[[1, 1, 1], [0, 0, 0]]),
    attention_case("padding", (2, 3), "csr", key_padding_mask=[[1, 1, 0], [1, 1, 1]]),
]
