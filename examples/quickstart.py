"""A tour of msparse. The first run compiles the kernels it uses; later runs load them from disk."""

import msparse as ms
from msparse import COOTensor, CSRTensor, RowTensor, Tensor, sparse

A = CSRTensor(Tensor([0, 1, 2]), Tensor([0, 1]), Tensor([1, 2], dtype=ms.float32), (2, 4))
print(A)
print("\nTimes a dense matrix:", A.mm(ms.ones(4, 3)), sep="\n")
print("\nTimes its own transpose, which stays sparse:", A @ A.T, sep="\n")

A.values[0] = 10
print("\nValues are live. After a write, the row sums are", A.sum(1, keepdims=False).tolist())

edges = COOTensor([[1, 2], [0, 1], [1, 2]], [2.0, 1.0, -5.0], (3, 4))
print("\nEntries may be unsorted, and duplicates add up:", edges.to_dense(), sep="\n")

rows = RowTensor([2], [[1.0, 2.0]], (3, 2))
print("\nA RowTensor stores whole rows:", rows.to_dense(), sep="\n")

batch = sparse.sparse_csr_tensor([0, 1, 2, 0, 0, 1], [1, 0, 1], [1.0, 2.0, 3.0], shape=[2, 2, 2])
print("\nA batch of two matrices:", sparse.matmul(batch, ms.ones(2, 2, 1)), sep="\n")
