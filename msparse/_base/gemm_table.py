"""Many dense products as one table, the form in which both back ends take them."""

from typing import NamedTuple

import numpy as np

from msparse._base.arrays import Array, DType, enumerate_runs


class Products(NamedTuple):
    """`C = alpha * A @ B + beta * C`, with an item in each field for each product.

    `a`, `b` and `c` are addresses, and like the steps they count elements. A[i, d] lies at
    `a + i * a_row + d * a_depth`, B[d, j] at `b + d * b_depth + j * b_column`, and C[i, j] at
    `c + i + j * c_column`. One step of each operand is 1.
    """

    m: Array
    n: Array
    k: Array
    a: Array
    a_row: Array
    a_depth: Array
    b: Array
    b_depth: Array
    b_column: Array
    c: Array
    c_column: Array
    alpha: Array
    beta: Array

    @classmethod
    def plain(cls, count: int, dtype: DType, *fields: Array | int) -> "Products":
        """`C = A @ B`, simplified, from the fields up to `c_column`. A number serves all items."""
        integers = np.empty((len(fields), count), np.int64)
        for row, field in enumerate(fields):
            integers[row] = field
        return cls._make((*integers, np.ones(count, dtype), np.zeros(count, dtype))).simplified()

    def select(self, chosen: Array) -> "Products":
        return Products(*(field[chosen] for field in self))

    def simplified(self) -> "Products":
        """Drop the products that change nothing, and set `k` to 0 in those that only scale C."""
        only_scales = (self.alpha == 0) | (self.k == 0)
        k, alpha = np.where(only_scales, 0, self.k), self.alpha.copy()
        alpha[only_scales] = 0
        products = self._replace(k=k, alpha=alpha)
        is_needed = (self.m > 0) & (self.n > 0) & ~(only_scales & (self.beta == 1))
        return products if is_needed.all() else products.select(is_needed)

    def tiled(self, height: int, width: int, granule: int = 1) -> "Products":
        """Each product cut into tiles of C, of about equal size and at most as large as given."""
        down, across = -(-self.m // height), -(-self.n // width)
        counts = down * across
        if (counts == 1).all():
            return self
        owners, number = enumerate_runs(counts)
        tiles, (column, row) = self.select(owners), divmod(number, down[owners])
        row_step = -(-tiles.m // (down[owners] * granule)) * granule
        column_step = -(-tiles.n // (across[owners] * granule)) * granule
        row, column = row * row_step, column * column_step
        return tiles._replace(
            m=np.minimum(row_step, tiles.m - row),
            n=np.minimum(column_step, tiles.n - column),
            a=tiles.a + row * tiles.a_row,
            b=tiles.b + column * tiles.b_column,
            c=tiles.c + row + column * tiles.c_column,
        )

    def tables(self, origin: int) -> tuple[Array, Array]:
        """A row of integers and a row of scales for each product, with addresses from `origin`."""
        moved = self._replace(a=self.a - origin, b=self.b - origin, c=self.c - origin)
        return np.stack(moved[:-2], axis=1), np.stack(moved[-2:], axis=1)


class Buffers(NamedTuple):
    """Facts about a list of arrays, with an item in each field for each array."""

    address: Array  # in bytes
    ndim: Array
    length: Array  # of the first axis
    is_plain: Array  # contiguous and aligned
    is_writable: Array
    kind: Array  # arrays of one kind have the same dtype
