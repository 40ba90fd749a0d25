"""What kernels' names tell."""

import gzip
import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import shared

from kernscope.analysis.kernel_categories import category_of_kernel
from kernscope.analysis.kernel_names import is_communication, is_runtime_copy, short_name
from kernscope.analysis.symbols import parse

MULTIPLY = (
    "void at::native::elementwise_kernel<128, 2, at::native::gpu_kernel_impl<at::native::"
    "BinaryFunctor<float, float, float, at::native::binary_internal::MulFunctor<float> > >"
    "(at::TensorIteratorBase&)::{lambda(int)#1}>(int)"
)
COPY = (
    "void at::native::unrolled_elementwise_kernel<at::native::direct_copy_kernel_cuda("
    "at::TensorIteratorBase&)::{lambda()#3}::operator()() const::{lambda(long)#1}, 4>(int)"
)
NORM = "std::enable_if<((8)>(0)), void>::type vllm::add_rms_norm_kernel<c10::Half, 8>(c10::Half*)"
TENSILE = "Cijk_Alik_Bljk_BBS_BH_Bias_UserArgs_MT16x32x256_MI16x16x1_SN_LDSB1.kd"
TILE = "_ZN7ck_tile6kentryILi1ENS_12Rmsnorm2dFwdIDF16bEEJEEEvDpT1_"
CUT_OFF = "_ZN2ck12_GLOBAL__N_120kernel_conv_fwd_gemmINS_12GridwiseGemmILi64ELNS_7SpecialE7E"


@pytest.mark.parametrize(
    ("name", "category"),
    [
        (MULTIPLY, "elementwise"),
        (COPY, "copy"),
        (NORM, "norm"),
        (TENSILE, "gemm"),
        (TILE, "norm"),
        (CUT_OFF, "convolution"),
        ("nvjet_tst_64x8_64x16_4x1_v_bz_TNT", "gemm"),
        ("sm90_xmma_fprop_implicit_gemm_bf16bf16_f32", "convolution"),
        ("igemm_wrw_gtcx3_nhwc_bf16", "convolution"),
        ("cudnn_generated_fort_native_sdpa_sm90_flash_fprop_wgmma", "attention"),
        ("void cutlass::Kernel2<cutlass_80_simt_sgemm_128x32_8x5_nn_align1>(Params)", "gemm"),
        ("void cutlass::device_kernel<flash::enable_sm90<flash::FlashAttnFwd> >(P)", "attention"),
        ("void flashinfer::BatchDecodeWithPagedKVCacheKernel<2>(Params)", "attention"),
        ("void vllm::reshape_and_cache_flash_kernel<float>(float*)", "kv_cache"),
        ("void vllm::moe::topkGatingSoftmax<8>(float*)", "router"),
        ("_matmul_ogs_NNT_bf16xbf16xmxfp4_16x128x256x1_swiglu", "moe_gemm"),
        ("triton_poi_fused_constant_pad_nd_moe_forward_0", "elementwise"),
        ("triton_red_fused_add_mean_mul_pow_rsqrt_2", "norm"),
        ("triton_tem_fused_addmm_1", "gemm"),
        ("void mul_mat_vec_q<(ggml_type)8, 1>(void const*)", "gemm"),
        ("aclnnMm_MatMulCommon_MatMulV2", "gemm"),
        ("aclnnMm_MatMulCommon_MemSet", "copy"),
        ("LogSoftmaxV2", "softmax"),
        ("void step<GemmTag>(AttentionParams, SoftmaxState*)", "unknown"),
        ("convert_and_normalize", "unknown"),
    ],
)
def test_categories(name, category):
    assert category_of_kernel(name) == category


@pytest.mark.parametrize(
    ("name", "short"),
    [
        (MULTIPLY, "elementwise_kernel<MulFunctor<float>>"),
        (COPY, "unrolled_elementwise_kernel<direct_copy_kernel_cuda<long>>"),
        (NORM, "vllm::add_rms_norm_kernel<Half, 8>"),
        (TENSILE, "Cijk_Alik_Bljk_BBS_MT16x32x256"),
        (TILE, "ck_tile::kentry<Rmsnorm2dFwd>"),
        (CUT_OFF, "ck::kernel_conv_fwd_gemm"),
        ("_ZN5aiter4normIDF16bLi2EEEvPT_.kd", "aiter::norm<__bf16, 2>"),
        ("vecCopy(double*, int) [clone .kd]", "vecCopy"),
        ("Memcpy DtoH (Device -> Pageable)", "Memcpy DtoH (Device -> Pageable)"),
    ],
)
def test_short_names(name, short):
    assert short_name(name) == short


def test_a_long_generated_name_keeps_both_ends():
    assert short_name(f"triton_poi_fused_{'add_' * 30}17", 24) == "triton_poi_fuse…d_add_17"


def test_the_timeline_counts_fewer_collectives_than_the_category():
    counted = ["ncclDevKernel_Generic(Args)", "vllm::cross_device_reduce_1stage", "hcom_allReduce_"]
    others = ["void multimem_all_reduce_kernel<float>(float*)", "deep_ep::intranode::dispatch<8>()"]
    assert {category_of_kernel(name) for name in counted + others} == {"communication"}
    assert list(filter(is_communication, [*counted, *others, "SyncCluster"])) == counted


def test_runtime_copies():
    names = ["__amd_rocclr_copyBuffer.kd", "MEMORY_COPY_HOST_TO_DEVICE", "__amd_rocclr_fillBuffer"]
    assert list(filter(is_runtime_copy, names)) == names[:2]


PIECES = ["void ", "_ZN", "at::native::", "elementwise_kernel", "triton_", "S_", "3foo", *"<>()E, "]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join), st.integers(1, 72))
def test_any_text_is_safe(name, width):
    assert bool(name) <= len(short_name(name, width)) <= width
    assert category_of_kernel(name)


def test_huge_and_explosive_names_are_quick():
    doubling = "".join(f"S_IS{n}_S{n}_E" for n in "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ")
    start = time.process_time()
    assert short_name(f"_Z1f1AIiiE{doubling}") == "f"
    for piece in ("<", "(", "a::", "a", "A_", "9"):
        for head in ("", "_ZN", "Cijk_Ailk_Bljk_S_", "void at::native::reduce_kernel<"):
            assert len(short_name(head + piece * 200_000)) <= 72
            category_of_kernel(head + piece * 200_000)
    assert time.process_time() - start < 5


def test_recorded_names_are_taken_apart():
    with gzip.open(shared("traces/mi300x_sglang_extend.json.gz")) as file:
        names = {e["name"] for e in json.load(file)["traceEvents"] if e.get("cat") == "kernel"}
    assert all(parse(name).function.isidentifier() for name in names)
    assert not any(short_name(name).startswith(("_Z", "void")) for name in names)
    assert {"gemm", "attention", "norm", "kv_cache"} <= set(map(category_of_kernel, names))
