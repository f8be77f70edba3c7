"""The operators on torch's own samples of inputs, and of inputs that must be refused."""

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.speedups.operators import threads, values

pytestmark = [pytest.mark.usefixtures("overrides_apply"), pytest.mark.filterwarnings("ignore")]
F = "nn.functional."
OPERATORS = {
    "linear-layers": ["mm", "addmm", "bmm", "baddbmm", "matmul", F + "linear"],
    "elementwise": [
        *("exp", "log", "tanh", "sqrt"),
        *(F + "gelu", F + "silu", F + "binary_cross_entropy"),
    ],
    "softmax": ["softmax", "log_softmax", F + "cross_entropy"],
    "attention": [F + "scaled_dot_product_attention"],
    "convolutions": [
        F + name for name in ("conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d")
    ],
    "batch-norm": ["native_batch_norm", F + "batch_norm", F + "instance_norm"],
    "max-pooling": [F + "max_pool1d", F + "max_pool2d"],
    "dropout-masks": [F + "dropout", F + "dropout2d", F + "alpha_dropout"],
    "scatter-add": ["index_add", "scatter_add", F + "embedding"],
}
MODULES = (
    *("Linear", "GELU", "SiLU", "BatchNorm1d", "BatchNorm2d", "Embedding"),
    *("Conv1d", "Conv2d", "ConvTranspose1d", "ConvTranspose2d"),
    *("LogSoftmax", "MultiheadAttention", "TransformerEncoderLayer", "TransformerDecoderLayer"),
)
MOST_SAMPLES = 60


def eight_times(value):
    return torch.cat([value] * 8) if torch.is_tensor(value) else value


def outcome(function, arguments, options):
    """The results and the gradients, with their strides; or the error."""

    def copy(tensor):
        copied = tensor.detach().clone() if not tensor.requires_grad else tensor.detach()
        return copied.requires_grad_(tensor.requires_grad)

    arguments, options = tree_map_only(torch.Tensor, copy, (arguments, options))
    given = [leaf for leaf in tree_leaves((arguments, options)) if torch.is_tensor(leaf)]
    torch.manual_seed(0)
    try:
        results = [r for r in tree_leaves(function(*arguments, **options)) if torch.is_tensor(r)]
    except Exception as error:  # noqa: BLE001 - any error must be stock's
        return [], (type(error), str(error))
    if results[0].requires_grad:
        results[0].backward(values(*results[0].shape))
    results += [leaf.grad if leaf.grad is not None else leaf for leaf in given]
    return results, [(result.stride(), result.dtype) for result in results]


def assert_stock(sped_up, names, calls):
    with threads(1):
        with sped_up(*names) as log:
            ours = [outcome(*call) for call in calls]
        for call, (results, described) in zip(calls, ours):
            expected, stock_described = outcome(*call)
            assert described == stock_described
            for result, wanted in zip(results, expected, strict=True):
                size = wanted.double().nan_to_num(0, 0, 0).abs().max() if wanted.numel() else 0
                tolerance = 3e-4 * max(float(size), 1)
                torch.testing.assert_close(result, wanted, rtol=0, atol=tolerance, equal_nan=True)
    return log.details("applied")


@pytest.mark.parametrize("name", OPERATORS)
def test_operators(sped_up, name):
    calls = []
    for operator in op_db:
        if operator.name in OPERATORS[name]:
            torch.manual_seed(0)
            samples = [*operator.sample_inputs("cpu", torch.float32, requires_grad=True)]
            samples = samples[:: 1 + len(samples) // MOST_SAMPLES]
            if name == "max-pooling":  # which needs eight maps
                samples = [each.transform(eight_times) for each in samples]
            if operator.error_inputs_func:
                samples += [error.sample_input for error in operator.error_inputs("cpu")]
            calls += [(operator.op, (each.input, *each.args), each.kwargs) for each in samples]
    assert assert_stock(sped_up, [name], calls)


@pytest.mark.parametrize("name", MODULES)
def test_modules(sped_up, name):
    (info,) = [info for info in module_db if info.module_cls.__name__ == name]
    samples = info.module_inputs_func(
        info, device="cpu", dtype=torch.float32, requires_grad=True, training=True
    )

    def built_from(made):
        return lambda *args, **kwargs: info.module_cls(*made.args, **made.kwargs)(*args, **kwargs)

    calls = [
        (built_from(each.constructor_input), each.forward_input.args, each.forward_input.kwargs)
        for each in samples[:MOST_SAMPLES]
    ]
    assert assert_stock(sped_up, OPERATORS, calls)
