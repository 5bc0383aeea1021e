"""PyTorch's optimizers, for dense and sparse parameters.

A `RowTensor` gradient changes only its rows and their running sums, so a step on an embedding table
costs what those rows cost. To change an option between steps, write to `param_groups[i]["lr"]`.
"""

from msparse.optim._optimizers import SGD, Adagrad, Adam

__all__ = ["SGD", "Adagrad", "Adam"]
