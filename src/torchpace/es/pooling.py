"""Steps for the pooling that no convolution has taken over."""

from torchpace.es.chunk import Chunk, ReplayStep
from torchpace.es.fusion import MaxPoolArgs
from torchpace.es.graph import TorchCall
from torchpace.ops.loader import load_kernels

POOLS = frozenset(
    f"{kind}_pool{dimensions}d"
    for kind in ("max", "avg", "adaptive_max", "adaptive_avg")
    for dimensions in (1, 2)
)


def pooling_step(call: TorchCall) -> ReplayStep | None:
    (source,), (result,) = call.reads, call.results
    if len(source.shape) != 2 + int(call.name[-2]):
        return None

    def by_torch(chunk: Chunk) -> None:
        """Lanes are what torch calls channels-last, with samples in place of channels."""
        lanes = chunk.lanes(source)
        maps = call.function(lanes.flatten(0, 2).movedim(-1, 1), *call.args[1:], **call.kwargs)
        chunk.put(result, lanes=maps.movedim(1, -1).contiguous().unflatten(0, lanes.shape[:3]))

    if not call.name.startswith("max"):
        return ReplayStep([source], [result], by_torch)
    axes = MaxPoolArgs(*call.args, **call.kwargs).axes(result)
    kernels = load_kernels("torchpace.es.kernels.layers")

    def by_kernel(chunk: Chunk) -> None:
        lanes, out = chunk.lanes(source), chunk.new_lanes(result)
        kernels.max_pool(out.data_ptr(), lanes.data_ptr(), lanes.shape[:3].numel(), *axes)

    return ReplayStep([source], [result], by_kernel)
