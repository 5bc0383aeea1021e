"""An optimizer's running sums: saved, loaded, interrupted and shared between threads."""

import contextlib
import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support.gradients import numbers

import msparse as ms
from msparse._dense.optimizing.stepping import State
from msparse.optim import SGD, Adagrad, Adam

RELEASED = Path(__file__).parents[1] / "data" / "released_optimizers.pickle"
MAKERS = {
    "plain": partial(SGD, lr=0.01),
    "SGD": partial(SGD, lr=0.01, momentum=0.5, dampening=0.5),
    "Adagrad": partial(Adagrad, lr_decay=0.5, initial_accumulator_value=0.1),
    "Adam": partial(Adam, lr=0.1, amsgrad=True),
}


def model(device="cpu", dtype="float64"):
    table, vector = (ms.Tensor(it, dtype, device=device) for it in (numbers(5, 2), numbers(2)))
    matrix = ms.Tensor([[1, 0], [2, 3]], dtype, device=device).to_csr()
    return [each.requires_grad_() for each in (table, vector, matrix, vector[0].clone())]


def train(optimizer, ids):
    table, vector, matrix, *others = (p for it in optimizer.param_groups for p in it["params"])
    optimizer.zero_grad()
    for result in table.index_select(0, ids, sparse_grad=True), matrix @ vector, *others:
        result.abs().square().sum().backward()
    optimizer.step()
    return [each.detach().to_dense().tolist() for each in (table, vector, matrix, *others)]


def step_on(optimizer, rows):
    (table,) = optimizer.param_groups[0]["params"]
    table.grad = ms.RowTensor(rows, np.ones((len(rows), 2)), table.shape)
    optimizer.step()


@pytest.mark.parametrize(
    ("name", "dtype"),
    [*((name, "float64") for name in MAKERS), ("Adam", "float16"), ("Adam", "complex128")],
)
def test_training_resumes_bit_for_bit(device, name, dtype):
    parameters = model(device, dtype)
    original = MAKERS[name](parameters)
    for ids in [4, 1], [1, 3, 3]:
        train(original, ids)
    original.param_groups[0]["lr"] /= 2
    state, resumed = original.state_dict(), type(original)(copy.deepcopy(parameters))
    pickled = pickle.dumps(state)
    assert b"msparse" not in pickled
    resumed.load_state_dict(state)
    for ids in [0, 1, 4], [2]:
        assert train(resumed, ids) == train(original, ids)
    assert pickle.dumps(state) == pickled


def test_only_the_rows_met_are_saved():
    optimizer = SGD([ms.zeros(1000, 2, dtype=ms.float64, requires_grad=True)], momentum=0.5)
    assert optimizer.state_dict()["state"] == {}
    for rows in [900], [900, 7]:
        step_on(optimizer, rows)
    state = optimizer.state_dict()["state"][0]
    assert (state["step"], state["rows"].tolist()) == (2, [7, 900])
    assert state["momentum_buffer"].tolist() == [[1, 1], [1.5, 1.5]]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda it: it["param_groups"][0]["params"].pop(), r"groups of \[3\] parameters"),
        (lambda it: it["param_groups"][0].pop("betas"), "lacks betas"),
        (lambda it: it["param_groups"][0].update(lr=-1), "lr must be"),
        (lambda it: it["state"].update({"1": {}}), "'1', which no group lists"),
        (lambda it: it["state"][1].update(exp_avg=np.ones(3)), r"parameter 1.*shape \(2,\)"),
        (lambda it: it["state"][1].update(exp_avg=np.ones(2) * 1j), "is complex128"),
        (lambda it: it["state"][1].update(sum=np.ones(2)), "Adam keeps no 'sum'"),
        (lambda it: it["state"][1].update(step=-1), "step must be"),
        (lambda it: it["state"][0].update(rows=[1, 5]), "is 5, outside"),
        (lambda it: it["state"][0].update(rows=[1, 1]), "distinct"),
        (lambda it: it["state"][0].update(rows=[1]), r"shape \(1, 2\)"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(spoil, message):
    source, optimizer = Adam(model(), lr=0.5), Adam(model())
    train(source, [1, 3])
    spoil(state := source.state_dict())
    with pytest.raises(ValueError, match=message):
        optimizer.load_state_dict(state)
    assert optimizer.state_dict() == Adam(model()).state_dict()


@pytest.mark.parametrize("key", ["state", "param_groups"])
@pytest.mark.parametrize("part", [None, "text", [1], {0: 1}, [{"params": 4}]])
def test_a_part_of_the_wrong_type_is_named(key, part):
    optimizer = Adam(model())
    with pytest.raises(TypeError, match=f'the "{key}" of state_dict'):
        optimizer.load_state_dict(optimizer.state_dict() | {key: part})


@pytest.mark.parametrize("name", ["SGD", "Adagrad", "Adam"])
def test_a_released_pickle_takes_the_step_that_its_release_took(name):
    released = pickle.loads(RELEASED.read_bytes())[name]
    optimizer, reloaded = (pickle.loads(released["pickled"]) for _ in range(2))
    reloaded.load_state_dict(optimizer.state_dict())
    for each in optimizer, reloaded:
        for found, expected in zip(train(each, [0, 1, 4]), released["after_a_step"], strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_slots_wasted_by_ctrl_c_never_lead_past_the_moments(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    table = ms.zeros(4, 2, dtype=ms.float64, requires_grad=True)
    optimizer = SGD([table], lr=1, momentum=0.5)
    step_on(optimizer, [2])
    monkeypatch.setattr(np, "arange", interrupt)  # the call between the two writes
    with pytest.raises(KeyboardInterrupt):
        step_on(optimizer, [0, 1, 3])
    monkeypatch.undo()
    assert optimizer._states[table].slots_used == 5
    for _ in range(2):
        step_on(optimizer, [0, 1, 2, 3])
    assert table[:, 0].tolist() == [-2.5, -2.5, -4.25, -2.5]


def test_threads_and_shallow_copies_take_turns(monkeypatch):
    table = ms.zeros(4, 2, dtype=ms.float64, requires_grad=True)
    optimizer, slots_of, meeting = SGD([table], lr=1, momentum=0.5), State.slots_of, []
    table.grad = ms.RowTensor([3, 1], np.ones((2, 2)), table.shape)
    barrier = threading.Barrier(2)

    def wait_for_the_other(state, rows):
        with contextlib.suppress(threading.BrokenBarrierError):
            meeting.append(barrier.wait(0.1))
        return slots_of(state, rows)

    monkeypatch.setattr(State, "slots_of", wait_for_the_other)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(SGD.step, [optimizer, copy.copy(optimizer)]))
    assert not meeting
    step_on(optimizer, [0, 1])
    assert table[:, 0].tolist() == [-1, -4.25, 0, -2.5]
