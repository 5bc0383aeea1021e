"""A sparse product that comes again on the same patterns reuses the pattern of its result."""

import gc
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SAMPLE, arrays, assert_sparse, dense, entries, formats, product_shapes, sparse


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def remembered(left, right):
    """A weak reference to the pattern of a second product."""
    left @ right
    return weakref.ref((left @ right)._pattern)


@given(data=st.data(), formats=st.tuples(formats, formats), shapes=product_shapes())
def test_new_values_give_the_new_product_on_one_pattern(data, formats, shapes, device):
    factors = [data.draw(entries(*pair)) for pair in zip(formats, shapes, strict=True)]
    templates, results = [factor.on(device) for factor in factors], []
    for _ in range(3):
        a, b = (each._replace(values=data.draw(arrays(each.values.shape))) for each in factors)
        left = templates[0].with_values(dense(a.values, device))
        results.append(left @ templates[1].with_values(dense(b.values, device)))
        format = "csr" if a.format == "csr" else "coo"
        assert_sparse(results[-1], format, a.dense @ b.dense, a.stored @ b.stored)
    assert results[1]._pattern is results[2]._pattern


def test_a_repeat_finds_no_structure_and_may_change_the_dtype(device, monkeypatch):
    a, b = sparse(SAMPLE, "csr", device), sparse(SAMPLE.T, "csr", device)
    remembered(a, b)
    monkeypatch.delattr(a._pattern.kernels, "spgemm")
    assert_sparse(a.with_values(a.values * 1j) @ b, "csr", 1j * SAMPLE @ SAMPLE.T)


@pytest.mark.parametrize("format", ["csr", "coo"])
@pytest.mark.usefixtures("no_collector")
class TestWhatIsKept:
    @pytest.fixture
    def make(self, format, device):
        return lambda: sparse(SAMPLE[:, :3], format, device)

    def test_nothing_after_one_product(self, make):
        a, b = make(), make()
        pattern = weakref.ref((a @ b)._pattern)
        assert pattern() is None

    @pytest.mark.parametrize("dropped", [0, 1])
    def test_nothing_once_either_operand_is_gone(self, make, dropped):
        operands = [make(), make()]
        pattern = remembered(*operands)
        assert pattern() is not None
        del operands[dropped]
        assert pattern() is None

    def test_only_the_latest_partner(self, make):
        a, b, c = make(), make(), make()
        first, second = remembered(a, b), remembered(a, c)
        assert first() is None
        assert second() is not None

    def test_a_square_makes_no_cycle(self, make):
        a = make()
        pattern = remembered(a, a)
        del a
        assert pattern() is None

    def test_a_chain_of_products_is_cut(self, format, device):
        first = power = sparse(np.eye(2), format, device)
        patterns = []
        for _ in range(20):
            patterns.append(remembered(power, first))
            power = power @ first
        assert sum(pattern() is not None for pattern in patterns[:12]) <= 8
