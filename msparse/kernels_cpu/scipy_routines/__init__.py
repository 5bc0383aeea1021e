"""Twins of SciPy's compiled routines: the same names, the same arguments and the same bits.

Each sum is added in SciPy's order, and each product is rounded before it is added. So threads may
share out results, but never the terms of one result. As in SciPy, the indices are trusted.

They share little with the tensors' kernels, which fuse multiplication with addition and split long
sums. Either would turn a sum that cancels in SciPy into 1e-18, and so change a graph's structure.
"""
