"""The optimizers follow PyTorch's trajectories."""

import numpy as np
import pytest
from support.gradients import numbers
from support.pytorch_oracle import assert_close, torch

import msparse as ms

STEPS = 5
SETTINGS = [
    ("SGD", {}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.8, "nesterov": True, "maximize": True}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.2, "weight_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("Adagrad", {"lr": 0.3, "eps": 0.1, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.7, 0.5), "eps": 0.1, "amsgrad": True, "maximize": True}),
    ("Adam", {"lr": 0.1, "weight_decay": 0.3}),
    ("Adam", {"lr": 0.1, "weight_decay": 0.3, "decoupled_weight_decay": True}),
]


def leaves(array, device):
    ours = ms.Tensor(array, device=device).requires_grad_()
    return ours, torch.tensor(array, requires_grad=True)


@pytest.mark.parametrize(("name", "options"), [SETTINGS[1], SETTINGS[7]])
def test_training_goes_on_from_pytorchs_state_dict(device, name, options):
    ours, theirs = leaves(numbers(3, 2), device)
    original = getattr(torch.optim, name)([theirs], **options)
    resumed = getattr(ms.optim, name)([ours])
    for step in range(STEPS):
        gradient = numbers(3, 2, seed=step)
        ours.grad, theirs.grad = ms.Tensor(gradient, device=device), torch.tensor(gradient)
        if step == 2:
            ours.detach().copy_(ms.from_torch(theirs.detach()).to(device))
            resumed.load_state_dict(original.state_dict())
        for optimizer in original, resumed:
            optimizer.step()
    np.testing.assert_allclose(ours.asnumpy(), theirs.detach())


@pytest.mark.parametrize(("name", "options"), SETTINGS)
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_dense_parameters_in_groups(device, name, options, dtype):
    def draw(shape, seed):
        return np.asarray(numbers(*shape, seed=seed, imaginary=dtype[0] == "c"), dtype)

    shapes = [(2, 3, 4), (1031,), (), (0, 2)]
    ours, theirs = zip(*(leaves(draw(shape, 0), device) for shape in shapes), strict=True)
    optimizers = [
        getattr(library.optim, name)([{"params": p[0], "lr": 0.05}, {"params": p[1:]}], **options)
        for library, p in ((ms, ours), (torch, theirs))
    ]
    for step in range(1, STEPS + 1):
        for own, other in list(zip(ours, theirs, strict=True))[step == 2 :]:  # one misses a step
            gradient = draw(own.shape, step)
            own.grad, other.grad = ms.Tensor(gradient, device=device), torch.tensor(gradient)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
            optimizer.param_groups[1]["lr"] *= 0.5
        for own, other in zip(ours, theirs, strict=True):
            assert_close(own, other)


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize(
    ("name", "peer", "options"),
    [
        ("SGD", "SGD", {"lr": 0.1}),
        ("Adagrad", "Adagrad", {"lr": 0.1, "lr_decay": 0.2, "initial_accumulator_value": 0.5}),
        ("Adam", "SparseAdam", {}),
        ("Adam", "SparseAdam", {"lr": 0.1, "betas": (0.7, 0.5), "eps": 0.1, "maximize": True}),
    ],
)
@pytest.mark.parametrize("width", [1, 3, 70])
def test_embedding_tables_with_repeated_rows(device, name, peer, options, width):
    ours, theirs = leaves(numbers(9, width), device)
    optimizers = (
        getattr(ms.optim, name)([ours], **options),
        getattr(torch.optim, peer)([theirs], **options),
    )
    for ids in [[7, 2], [7, 7]], [[0, 7, 0]], np.zeros((0, 2), int), [[2], [8]], [[7, 2, 1]]:
        ms.index_select(ours, 0, ids, sparse_grad=True).sin().sum().backward()
        torch.nn.functional.embedding(torch.tensor(ids), theirs, sparse=True).sin().sum().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad(set_to_none=width == 1)
        assert_close(ours, theirs)


@pytest.mark.parametrize(("name", "options"), SETTINGS[1::3])
def test_a_sparse_parameter_moves_as_its_values_would(device, format, name, options):
    values, x = numbers(2, 3), numbers(3, seed=1)
    rows = ms.RowTensor([3, 1], ms.Tensor(values, device=device), (4, 3))
    ours = (rows if format == "row" else getattr(rows, f"to_{format}")()).requires_grad_()
    theirs = torch.tensor(values, requires_grad=True)
    optimizers = [
        getattr(it.optim, name)([p], **options) for it, p in ((ms, ours), (torch, theirs))
    ]
    for _ in range(STEPS):
        (ours @ x.tolist()).sin().sum().backward()
        (theirs @ torch.tensor(x)).sin().sum().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert_close(ours.to_dense()[[3, 1]], theirs)
