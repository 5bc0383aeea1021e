"""Direct and iterative solvers, their preconditioners, and triangular solves."""

from msparse._sparse.solving.differentiable import ConvergenceWarning as ConvergenceWarning
from msparse.linalg._preconditioners import *
from msparse.linalg._solvers import *
