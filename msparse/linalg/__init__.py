"""Iterative solvers, their preconditioners, and triangular solves."""

from msparse.linalg._iterative import ConvergenceWarning, SolveResult, bicgstab, cg, gmres
from msparse.linalg._triangular import Preconditioner, ic0, ilu0, jacobi, solve_triangular

__all__ = [
    "ConvergenceWarning",
    "Preconditioner",
    "SolveResult",
    "bicgstab",
    "cg",
    "gmres",
    "ic0",
    "ilu0",
    "jacobi",
    "solve_triangular",
]
