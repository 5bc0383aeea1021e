"""Optimizers, losses and grouped products, with a tensor's elements for their dense operand."""

import numpy as np

import msparse as ms
from stress.formulas import OPTIMIZERS, added_rows, descent
from stress.inputs import INDEX_DTYPES, Draw
from stress.mirror import Mirror, check_close, check_dense
from stress.steps.registry import is_matrix, step


def _is_table(a: Mirror) -> bool:
    return is_matrix(a) and a.dense.size > 0 and a.dtype in (np.float32, np.float64)


def _leaf(draw: Draw, array: np.ndarray) -> ms.Tensor:
    return ms.as_tensor(draw.given(array)).clone().requires_grad_()


def _ids(draw: Draw, extent: int, count: int) -> np.ndarray:
    return np.array([draw.below(extent) for _ in range(count)], draw.one_of(INDEX_DTYPES))


@step(_is_table, weight=2)
def optimizer_steps(draw: Draw, a: Mirror) -> None:
    name, is_lazy = draw.one_of(list(OPTIMIZERS)), draw.chance(0.5)
    draw.note(name, "with RowTensor gradients:", is_lazy)
    table, counts = _leaf(draw, a.dense), draw.extents(3)
    optimizer = getattr(ms.optim, name)([table], lr=0.5, **OPTIMIZERS[name])
    lookups = [(_ids(draw, len(table), n), draw.numbers((n, a.shape[1]), a.dtype)) for n in counts]
    for ids, slopes in lookups:
        if draw.chance(0.3):
            draw.note("a new optimizer loads the state")
            state, optimizer = optimizer.state_dict(), type(optimizer)([table], lr=1)
            optimizer.load_state_dict(state)
        optimizer.zero_grad()
        ms.index_select(table, 0, draw.given(ids), sparse_grad=is_lazy).backward(draw.given(slopes))
        optimizer.step()
    check_close(table, a.dense - 0.5 * descent(name, a.dense, lookups, is_lazy), a.dtype)


@step(_is_table)
def losses(draw: Draw, a: Mirror) -> None:
    scores, wide = _leaf(draw, a.dense), a.dense.astype(float)
    check_close(ms.softplus(scores), np.logaddexp(0, wide), a.dtype)
    check_close(ms.logsigmoid(scores), -np.logaddexp(0, -wide), a.dtype)
    targets = _ids(draw, a.shape[1], a.shape[0])
    shares, is_target = np.exp(wide) / np.exp(wide).sum(1)[:, None], np.eye(a.shape[1])[targets] > 0
    loss = ms.cross_entropy(scores, draw.given(targets), reduction="sum")
    check_close(loss, -np.log(shares[is_target]).sum(), a.dtype)
    loss.backward()
    check_close(scores.grad, shares - is_target, a.dtype)


@step(lambda a: a.shape[0] > 0)
def index_add(draw: Draw, a: Mirror) -> None:
    ids = _ids(draw, a.shape[0], *draw.extents(1))
    rows = draw.numbers((len(ids), *a.shape[1:]), a.dtype)
    result = ms.index_add(draw.given(a.dense), 0, draw.given(ids), draw.given(rows))
    check_dense(result, added_rows(a.dense, ids, rows))


@step(_is_table)
def grouped_products(draw: Draw, a: Mirror) -> None:
    """Two segments of rows, each with weights of its own, forward and backward."""
    cut, (width,) = draw.below(a.shape[0] + 1), draw.extents(1)
    weights = draw.numbers((2, a.shape[1], width), a.dtype)
    slopes = draw.numbers((a.shape[0], width), a.dtype)
    x, experts, is_segmented = _leaf(draw, a.dense), _leaf(draw, weights), draw.chance(0.5)
    draw.note("cut at", cut, "segment_mm" if is_segmented else "grouped_mm")
    if is_segmented:
        result = ms.segment_mm(x, [0, cut, len(x)], experts)
    else:
        result = ms.cat(ms.grouped_mm([x[:cut], x[cut:]], [experts[0], experts[1]]))
    result.backward(draw.given(slopes))
    rows, row_slopes = np.split(a.dense, [cut]), np.split(slopes, [cut])
    check_dense(result.detach(), np.vstack([rows[g] @ weights[g] for g in (0, 1)]))
    check_dense(x.grad, np.vstack([row_slopes[g] @ weights[g].T for g in (0, 1)]))
    check_dense(experts.grad, np.stack([rows[g].T @ row_slopes[g] for g in (0, 1)]))
