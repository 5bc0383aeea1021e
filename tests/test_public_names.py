"""A released name stays for good, so none may appear or vanish by accident."""

import inspect

import pytest
from support import DTYPES

import msparse as ms

EVERY_TENSOR = "astype device dtype itemsize ndim numel shape size to to_coo to_csr"
EVERY_SPARSE = f"""{EVERY_TENSOR} T abs coalesce eliminate_zeros indices matmat matvec mm mv nnz
    optimize rmatmat rmatvec sum to_dense to_scipy to_tuple values with_values"""
PUBLIC = {
    ms: f"""COOTensor CSRTensor RowTensor Tensor as_tensor bool_ device from_numpy from_scipy
        get_num_threads initializer load ones ops set_num_threads sparse zeros
        cuda_is_available set_device synchronize
        {" ".join(DTYPES)}""",
    ms.initializer: "Constant Normal One Uniform Zero",
    ms.ops: "ones_like zeros_like",
    ms.sparse: "matmul sparse_coo_tensor sparse_csr_tensor",
    ms.Tensor: f"{EVERY_TENSOR} asnumpy from_numpy item nbytes strides tolist",
    ms.CSRTensor: f"{EVERY_SPARSE} cols crows indptr",
    ms.COOTensor: EVERY_SPARSE,
    ms.RowTensor: f"{EVERY_SPARSE} dense_shape",
    ms.device: "index set_device type",
}


@pytest.mark.parametrize("owner", PUBLIC, ids=lambda owner: owner.__name__)
def test_public_names(owner):
    visible = {name for name in dir(owner) if not name.startswith(("_", "kernels_"))}
    assert visible == set(PUBLIC[owner].split())
    if inspect.ismodule(owner):
        assert visible == set(owner.__all__)
