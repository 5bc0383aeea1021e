"""NumPy, the peer of a one-off grouped GEMM."""

import numpy as np

from benchmarks.libraries import Calls, Library
from benchmarks.suite.gemm_problems import Problem, Stacks


class Adapter(Library):
    def gemm_one_off(self, problem: Problem, operands: list[Stacks]) -> Calls:
        stacked = map(problem.row_major, problem.groups, operands)
        products = [views for stacks in stacked for views in zip(*stacks, strict=True)]

        def loop() -> None:
            for left, right, out in products:
                np.matmul(left, right, out=out)

        return {"loop of matmul": loop}
