"""One network that meets every operator speed-up, under each of torch's other features."""

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from tests.speedups.operators import values

pytestmark = [
    pytest.mark.usefixtures("overrides_apply"),
    pytest.mark.filterwarnings("ignore"),
]
NAMES = (
    *("convolutions", "max-pooling", "batch-norm", "dropout-masks", "linear-layers"),
    *("elementwise", "softmax"),
)


def network():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 32, 3, padding=1), nn.MaxPool2d(2), nn.Tanh(),
        nn.Conv2d(32, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32, track_running_stats=False),
        nn.Dropout(0.2), nn.AvgPool2d(4),
        nn.Conv2d(32, 32, 3, padding=1, groups=32), nn.Flatten(),
        nn.LayerNorm(128), nn.GELU(), nn.Linear(128, 5), nn.LogSoftmax(-1),
    )  # fmt: skip


def gradients(model, outputs):
    outputs.square().mean().backward()
    return [outputs.detach(), *(parameter.grad for parameter in model.parameters())]


def plain(model, images):
    return gradients(model, model(images))


def double_backward(model, images):
    (slope,) = torch.autograd.grad(
        model(images.requires_grad_()).sin().sum(), images, create_graph=True
    )
    return gradients(model, slope)


def batched_gradients(model, images):
    return torch.autograd.grad(
        model(images), model[0].weight, values(2, 32, 5), is_grads_batched=True
    )


def func_transforms(model, images):
    slope = torch.func.grad(lambda images: model(images).sum())
    return torch.vmap(slope, randomness="different")(images.view(2, 16, 3, 16, 16))


def forward_mode(model, images):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(model(forward_ad.make_dual(images, images.flip(0)))).tangent


def autocast(model, images):
    with torch.autocast("cpu"):
        return model(images).float().sum() / 1e4


def backward_under_autocast(model, images):
    outputs = model(images)
    with torch.autocast("cpu"):
        return gradients(model, outputs)


def checkpointed(model, images):
    return gradients(model, checkpoint(model, images, use_reentrant=False))


def checkpointed_reentrant(model, images):
    return gradients(model, checkpoint(model, images.requires_grad_(), use_reentrant=True))


def hooked_and_parametrized(model, images):
    for layer in (model[3], model[-2]):
        nn.utils.parametrizations.weight_norm(layer)
        layer.register_forward_hook(lambda _, inputs, outputs: outputs.mul_(2))
        layer.register_full_backward_hook(lambda _, inward, outward: (inward[0] * 3,))
    return plain(model, images)


def subclass_inputs(model, images):
    outputs = model(images.as_subclass(type("Marked", (torch.Tensor,), {})))
    assert type(outputs).__name__ == "Marked"
    return [tensor.as_subclass(torch.Tensor) for tensor in gradients(model, outputs)]


def counted(model, images):
    with FlopCounterMode(display=False) as counter:
        plain(model, images)
    return counter.get_total_flops()


def inference(model, images):
    with torch.inference_mode():
        return model(images)


def other_defaults(model, images):
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"):
            return plain(model, images)
    finally:
        torch.set_default_dtype(torch.float32)


def compiled_whole(model, images):
    return gradients(model, torch.compile(model, backend="aot_eager", fullgraph=True)(images))


def scripted(model, images):
    return gradients(model, torch.jit.script(model)(images))


def distributed(model, images):
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        return gradients(model, nn.parallel.DistributedDataParallel(model)(images))
    finally:
        dist.destroy_process_group()


@pytest.mark.parametrize(
    "use",
    [
        *(plain, double_backward, batched_gradients, func_transforms, forward_mode, autocast),
        *(backward_under_autocast, checkpointed, checkpointed_reentrant, hooked_and_parametrized),
        *(subclass_inputs, counted, inference, other_defaults, compiled_whole, scripted),
        distributed,
    ],
)
def test_results_are_stock(sped_up, use):
    with sped_up(*NAMES) as log:
        ours = use(network(), values(32, 3, 16, 16)), torch.get_rng_state()
    stock = use(network(), values(32, 3, 16, 16)), torch.get_rng_state()
    torch.testing.assert_close(ours, stock, rtol=1e-3, atol=2e-5)
    applied = {entry.speedup for entry in log.entries if entry.outcome == "applied"}
    # Under autocast the layers compute in bfloat16, which is stock's.
    # A compiled graph draws its masks by another operator.
    left_out = {autocast: NAMES, compiled_whole: ["dropout-masks"]}.get(use, [])
    assert applied >= set(NAMES).difference(left_out)
