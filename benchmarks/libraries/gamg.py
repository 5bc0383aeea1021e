"""A program for `mpiexec`, which times PETSc's GAMG on a system that `benchmarks.multigrid` saved.

Its arguments are that file, and PETSc's options. It prints the seconds, which are infinite if a
solve fails, and the iterations. It imports nothing of ours, as PETSc has its own environment.
"""

import sys

import numpy as np
import petsc4py

petsc4py.init(sys.argv)
from petsc4py import PETSc  # noqa: E402


def main(system: np.lib.npyio.NpzFile) -> None:
    sources, block, rtol = system["sources"], int(system["block_size"]), float(system["rtol"])
    layout = PETSc.Vec().createMPI(sources.shape[1], bsize=block)
    first, last = layout.getOwnershipRange()
    indptr = system["indptr"][first : last + 1]
    own = (system[name][indptr[0] : indptr[-1]] for name in ("indices", "data"))
    A = PETSc.Mat().createAIJ((layout.getSizes(),) * 2, block, csr=(indptr - indptr[0], *own))
    A.setOption(PETSc.Mat.Option.SPD, True)

    def vector(numbers: np.ndarray) -> PETSc.Vec:
        return PETSc.Vec().createWithArray(numbers[first:last].copy(), layout.getSizes(), block)

    if "near_null_space" in system:
        basis = np.linalg.qr(system["near_null_space"])[0].T
        A.setNearNullSpace(PETSc.NullSpace().create(vectors=list(map(vector, basis))))
    pairs = [(vector(source), layout.duplicate()) for source in sources]

    clock = layout.duplicate()

    def solve() -> tuple[float, int]:
        PETSc.COMM_WORLD.barrier()
        started, solver = PETSc.Log.getTime(), PETSc.KSP().create()
        solver.setOperators(A)
        solver.setType("cg")
        solver.getPC().setType("gamg")
        solver.setNormType(PETSc.KSP.NormType.UNPRECONDITIONED)
        solver.setTolerances(rtol, 0, max_it=int(system["maxiter"]))
        solver.setFromOptions()
        for b, x in pairs:
            solver.solve(b, x)
        clock.set(PETSc.Log.getTime() - started)
        seconds, iterations = clock.max()[1], solver.getIterationNumber()  # the same in all ranks
        solver.destroy()
        return seconds, iterations

    samples = [solve()]
    while sum(seconds for seconds, _ in samples) < system["seconds"]:
        samples.append(solve())
    seconds, iterations = np.median(samples, axis=0)
    is_solved = all((b - A * x).norm() <= 2 * rtol * b.norm() for b, x in pairs)
    PETSc.Sys.Print(seconds if is_solved else "inf", int(iterations))


if __name__ == "__main__":
    main(np.load(sys.argv[1]))
