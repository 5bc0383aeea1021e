"""A released name stays for good, so none may appear or vanish by accident."""

import inspect

import pytest

import msparse as ms

EVERY_SPARSE = """
    abs astype backward coalesce detach device dtype eliminate_zeros grad is_leaf itemsize
    matmat matvec mm mv ndim nnz numel optimize requires_grad requires_grad_ retain_grad
    rmatmat rmatvec shape size stop_gradient sum to to_coo to_csr to_dense to_scipy values
    with_values T indices to_tuple
"""
PUBLIC = {
    ms: """
        COOTensor CSRTensor DoubleTensor FloatTensor Generator HalfTensor RowTensor Tensor abs add
        addcdiv addcmul all allclose any arange argmax argmin argsort as_tensor bernoulli blas bmm
        bool bool_ cat ceil channels_last chunk clamp clone complex128 complex64 contiguous_format
        cos cuda_is_available cummax cummin cumsum device div empty empty_like enable_grad eq
        equal exp eye flatten float16 float32 float64 floor floor_divide fmod from_numpy
        from_scipy full full_like gather ge get_default_dtype get_num_threads grouped_mm gt
        index_select initializer int16 int32 int64 int8 is_grad_enabled le linspace load log log10
        log1p log2 log_softmax logspace lt manual_seed masked_select matmul max maximum mean
        median min minimum mm mul multinomial mv ne neg no_grad normal ones ones_like ops permute
        poisson pow preserve_format prod rand rand_like randint randn randn_like randperm relu
        remainder reshape round segment_mm set_default_dtype set_default_tensor_type set_device
        set_num_threads sigmoid sin softmax sort sparse split sqrt square squeeze stack std
        strided sub sum synchronize t tan tanh tensor topk transpose uint16 uint32 uint64 uint8
        unsqueeze var where zeros zeros_like
    """,
    ms.Tensor: """
        T abs abs_ add add_ addcdiv addcdiv_ addcmul addcmul_ all allclose any argmax argmin
        argsort asnumpy astype backward bernoulli
        bmm ceil ceil_ chunk clamp clamp_ clone contiguous
        copy_ cos cos_ cummax cummin cumsum detach device div div_ dtype eq equal exp exp_ fill_
        flatten floor floor_ floor_divide floor_divide_ fmod fmod_ from_numpy gather ge grad gt
        index_select is_leaf item itemsize le log log10 log10_ log1p log1p_ log2 log2_ log_
        log_softmax lt masked_select matmul max maximum mean median min minimum mm mul mul_
        multinomial mv nbytes ndim ne neg neg_ normal_ numel permute pow pow_ prod relu relu_
        remainder remainder_ requires_grad requires_grad_ reshape retain_grad round round_ shape
        sigmoid sigmoid_ sin sin_ size softmax sort split sqrt sqrt_ square square_ squeeze std
        stop_gradient strides sub sub_ sum t tan tan_ tanh tanh_ to to_coo to_csr tolist topk
        transpose uniform_ unsqueeze var where zero_
    """,
    ms.CSRTensor: f"{EVERY_SPARSE} cols crows indptr",
    ms.COOTensor: EVERY_SPARSE,
    ms.RowTensor: f"{EVERY_SPARSE} dense_shape",
    ms.Generator: "device initial_seed manual_seed seed",
    ms.device: "index set_device type",
    ms.blas: "GroupedGemm gemm_grouped_batched",
    ms.blas.GroupedGemm: "run",
    ms.initializer: "Constant Normal One Uniform Zero",
    ms.ops: "ones_like zeros_like",
    ms.sparse: "matmul sparse_coo_tensor sparse_csr_tensor",
}


@pytest.mark.parametrize("owner", PUBLIC, ids=lambda owner: owner.__name__)
def test_public_names(owner):
    visible = {name for name in dir(owner) if not name.startswith(("_", "kernels_"))}
    assert visible == set(PUBLIC[owner].split())
    if inspect.ismodule(owner):
        assert visible == set(owner.__all__)
