"""Which kernels run on Tensor Cores (or AMD's matrix cores), and which operators could."""

import re

KERNEL = re.compile(
    # Volta to Ampere name the shape of the instruction.
    r"[hs]884|[hsc]1688|i8816|16816|16832|[hiwugx]mma|tensorop|MmaTensorOp"
    r"|dgrad_1x1_stride_2x2|first_layer_wgrad_kernel|conv1x1|conv2d_c1_k1|direct_group"
    # Hopper and Blackwell: cuBLAS, CUTLASS 3 and TensorRT-LLM.
    r"|nvjet|cutlass3x|GMMA|UMMA|MainloopSm\d+|deep_gemm|^(?:bmm|gemm)_\w+_cga\d"
    # Fused attention, and Inductor's matrix templates.
    r"|flash_(?:fwd|bwd\w*)_(?:splitkv_)?kernel<|FlashAttn(?:Fwd|Bwd)Sm|fmha|_sdpa_sm\d|^triton_tem_"
    # ROCm: rocBLAS, Composable Kernel and MIOpen.
    r"|_MI\d+x\d+|xdl|mfma|^igemm_\w+_gtcx"
)
ON_ORDINARY_CORES = re.compile(r"ffma|simt|dot_do_o")
OPERATOR = re.compile(
    r"aten::(?:_?convolution|conv(?:_transpose)?[123]d|conv_tbc|(?:cudnn|miopen)_(?:convolution|rnn)"
    r"|(?:add|addb|baddb|b|_scaled_|_grouped_)?mm|(?:add)?mv|addr|(?:chain_)?matmul|linear|prelu"
    r"|linalg_multi_dot|_?scaled_dot_product|(?:_thnn_fused_)?(?:lstm|gru|rnn_tanh|rnn_relu)_cell"
    r"|_cudnn_rnn)(?:_|\Z)"
)


def uses_tensor_cores(kernel: str) -> bool:
    return bool(KERNEL.search(kernel)) and not ON_ORDINARY_CORES.search(kernel)


def could_use_tensor_cores(operator: str) -> bool:
    return bool(OPERATOR.match(operator))
