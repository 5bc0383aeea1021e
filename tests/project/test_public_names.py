"""A released name stays for good, so none may appear or vanish by accident."""

import inspect

import pytest

import msparse as ms

EVERY_SPARSE = """
    T abs astype backward coalesce dense_dim detach device diagonal dtype eliminate_zeros grad
    indices is_coalesced is_leaf is_same_shape is_sparse is_sparse_coo is_sparse_csr itemsize
    matmat matvec max mean min mm mv ndim nnz numel optimize requires_grad requires_grad_
    retain_grad rmatmat rmatvec shape size sparse_dim spy stop_gradient sum to to_coo to_csr
    to_dense to_scipy to_sparse_coo to_sparse_csr to_torch to_tuple values var with_values
    H argmax argmin clamp clone conj copy count_nonzero imag maximum minimum multiply nonzero norm
    real topk trace with_diagonal
"""
PUBLIC = {
    ms: """
        COOTensor CSRTensor DoubleTensor FloatTensor Generator HalfTensor RowTensor SparseTensor
        Tensor abs add addcdiv addcmul all allclose any arange argmax argmin argsort as_tensor
        bernoulli blas bmm bool bool_ cat ceil channels_last chunk clamp clone complex128 complex64
        contiguous_format cos cuda_is_available cummax cummin cumsum device div empty empty_cache
        empty_like enable_grad eq equal exp eye flatten float16 float32 float64 floor floor_divide
        fmod from_dlpack from_numpy from_scipy from_torch full full_like gather ge get_default_dtype
        get_num_threads grouped_mm gt index_select initializer int16 int32 int64 int8 interop
        is_grad_enabled le linalg linspace load log log10 log1p log2 log_softmax logspace lt
        manual_seed masked_select matmul max maximum mean median min minimum mm mul multinomial mv
        ne neg no_grad normal ones ones_like ops permute poisson pow preserve_format prod rand
        rand_like randint randn randn_like randperm relu remainder reshape round save segment_mm
        set_default_dtype set_default_tensor_type set_device set_num_threads show_config sigmoid sin
        softmax sort sparse split sqrt square squeeze stack std strided sub sum synchronize t tan
        tanh tensor topk transpose uint16 uint32 uint64 uint8 unsqueeze var where zeros zeros_like
        cross_entropy index_add isnan logsigmoid logsumexp optim softplus
    """,
    ms.Tensor: """
        T abs abs_ add add_ addcdiv addcdiv_ addcmul addcmul_ all allclose any argmax argmin
        argsort asnumpy astype backward bernoulli bmm ceil ceil_ chunk clamp clamp_ clone
        contiguous copy_ cos cos_ cummax cummin cumsum dense_dim detach device div div_ dtype eq
        equal exp exp_ fill_ flatten floor floor_ floor_divide floor_divide_ fmod fmod_ from_numpy
        gather ge grad gt index_select is_leaf is_same_shape is_sparse is_sparse_coo is_sparse_csr
        item itemsize le log log10 log10_ log1p log1p_ log2 log2_ log_ log_softmax lt masked_select
        matmul max maximum mean median min minimum mm mul mul_ multinomial mv nbytes ndim ne neg
        neg_ normal_ numel numpy permute pow pow_ prod relu relu_ remainder remainder_
        requires_grad requires_grad_ reshape retain_grad round round_ shape sigmoid sigmoid_ sin
        sin_ size softmax sort sparse_dim split sqrt sqrt_ square square_ squeeze std stop_gradient
        strides sub sub_ sum t tan tan_ tanh tanh_ to to_coo to_csr to_dense to_sparse_coo
        to_sparse_csr to_torch tolist topk transpose uniform_ unsqueeze var where zero_
        H conj copy dot imag matvec real rmatvec
    """,
    ms.ops: """
        coalesce coo2csr coo_abs coo_acos coo_acosh coo_add coo_asin coo_asinh coo_atan coo_atanh
        coo_ceil coo_concat coo_cos coo_cosh coo_exp coo_expm1 coo_floor coo_inv coo_isfinite
        coo_isinf coo_isnan coo_log coo_log1p coo_neg coo_relu coo_relu6 coo_round coo_sigmoid
        coo_sin coo_sinh coo_softsign coo_sqrt coo_square coo_tan coo_tanh csr2coo csr_abs csr_acos
        csr_acosh csr_add csr_asin csr_asinh csr_atan csr_atanh csr_ceil csr_cos csr_cosh csr_div
        csr_exp csr_expm1 csr_floor csr_gather csr_inv csr_isfinite csr_isinf csr_isnan csr_log
        csr_log1p csr_mm csr_mul csr_mv csr_neg csr_reduce_sum csr_relu csr_relu6 csr_round
        csr_sigmoid csr_sin csr_sinh csr_softmax csr_softsign csr_sqrt csr_square csr_tan csr_tanh
        csr_to_coo csr_to_dense dense_to_sparse_coo dense_to_sparse_csr ones_like row_tensor_add
        zeros_like
    """,
    ms.sparse: """
        abs add addmm asin asinh atan atanh block_diag cast coalesce deg2rad diags divide expm1 eye
        hstack is_same_shape isnan log1p mask_as masked_matmul matmul multiply mv neg nn pow
        rad2deg random reshape sin sinh slice sparse_coo_tensor sparse_csr_tensor sqrt square
        subtract sum tan tanh transpose vstack block_array from_edge_index kron topk_matmul tril
        triu
    """,
    ms.CSRTensor: f"{EVERY_SPARSE} add cols crows indptr",
    ms.COOTensor: f"{EVERY_SPARSE} add",
    ms.RowTensor: f"{EVERY_SPARSE} dense_shape",
    ms.Generator: "device initial_seed manual_seed seed",
    ms.device: "index set_device type",
    ms.blas: "GroupedGemm gemm_grouped_batched",
    ms.blas.GroupedGemm: "run",
    ms.linalg: """
        ConvergenceWarning Preconditioner SolveResult amg bicgstab cg gmres ic0 ilu0 jacobi lu
        solve solve_triangular
    """,
    ms.linalg.Preconditioner: "dtype matmat matvec rmatmat rmatvec shape",
    ms.optim: "Adagrad Adam SGD",
    ms.optim.Adagrad: "load_state_dict param_groups state_dict step zero_grad",
    ms.optim.Adam: "load_state_dict param_groups state_dict step zero_grad",
    ms.optim.SGD: "load_state_dict param_groups state_dict step zero_grad",
    ms.initializer: "Constant Normal One Uniform Zero",
    ms.sparse.nn: "functional",
    ms.sparse.nn.functional: """
        attention conv2d conv3d leaky_relu max_pool3d relu relu6 softmax subm_conv2d subm_conv3d
    """,
    ms.interop.scipy: "accelerate csc_array csc_matrix csr_array csr_matrix",
    ms.interop.dask: "DistributedMatrix distribute",
    ms.interop.dask.DistributedMatrix: """
        T close dtype matmat matvec mm mv ndim nnz rmatmat rmatvec shape sum
    """,
}


@pytest.mark.parametrize("owner", PUBLIC, ids=lambda owner: owner.__name__)
def test_public_names(owner):
    visible = {name for name in dir(owner) if not name.startswith(("_", "kernels_"))}
    assert visible == set(PUBLIC[owner].split())
    if inspect.ismodule(owner):
        assert visible == set(owner.__all__)


@pytest.mark.parametrize(
    ("bridge", "library", "names"),
    [
        (
            "torch",
            "torch",
            "SparseConv3d SparseLinear SubmConv3d edge_softmax grouped_mm sddmm segment_mm spmm",
        ),
        ("pyg", "torch_geometric", "GATConv GCNConv SAGEConv accelerate"),
    ],
)
def test_public_names_of_the_pytorch_bridges(bridge, library, names):
    pytest.importorskip(library)
    module = getattr(ms.interop, bridge)
    visible = {name for name in dir(module) if not name.startswith("_")}
    assert visible == set(module.__all__) == set(names.split())
    assert {name for name in dir(ms.interop) if name[0] != "_"} <= set(ms.interop.__all__)


def test_the_base_class_makes_no_tensor():
    with pytest.raises(TypeError, match="base class"):
        ms.SparseTensor()
