"""Traced kernels are paired with TensorRT's layers. The names are in the forms that it uses."""

import pytest

from workbench.engines.tensorrt.kernel_trace import Kernel, layer_times

LAYERS = {
	"__myl_Cast_myl1_0": "kgen",
	"qkv/MatMul [profile 1]_myl1_1": "gemm",
	"__mye28424_myl1_2": "signal",
	"__myl_AddResh_myl1_3": "kgen",
	"__myl_TranMul_myl1_4": "kgen",
	"__myl_FcAdd_myl1_5": "runtime_fusion",
}
# Tracing pauses for 1 after each kernel. Two streams overlap, and the later layer starts first.
CALL = [
	Kernel("__myl_Cast_0xf9cf83", 0, 2),
	Kernel("cudnn_generated_matMul_knob_23", 10, 20),
	Kernel("__myl_TranMul_0x5f939f", 21, 25),
	Kernel("__myl_AddResh_0x0df028", 22, 26),
	Kernel("Memset (Unknown)", 27, 28),
	Kernel("cudnn_generated_matMul_splitk_5", 33, 40),
]


def test_each_layer_gets_the_time_that_its_kernel_adds_to_the_call():
	assert layer_times(LAYERS, CALL) == dict(zip(LAYERS, [2, 10, 0, 1, 4, 12], strict=True))


def test_the_kernel_that_adds_up_a_split_product_belongs_to_that_product():
	call = [*CALL, Kernel("void cudnn::fusion::splitk_reduce_contiguous_kernel<__half, 4>", 41, 44)]
	assert layer_times(LAYERS, call) == dict(zip(LAYERS, [2, 10, 0, 1, 4, 15], strict=True))


@pytest.mark.parametrize("call", [[], CALL[:-1], [*CALL, Kernel("reduce", 41, 42)], CALL * 2])
def test_kernels_that_do_not_pair_off_with_the_layers_give_no_times(call):
	assert layer_times(LAYERS, call) is None
