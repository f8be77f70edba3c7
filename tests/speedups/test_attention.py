import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention

from tests.speedups.operators import THREADS, threads, values

LENGTH = st.integers(2, 70) | st.sampled_from([128, 200, 300])
MASKS = ["none", "causal", "additive", "padding", "a row that sees nothing"]


def options_for(kind, batch, queries, keys):
    mask = None
    if kind == "additive":
        mask = values(queries, keys, seed=4)
    elif kind == "padding":
        mask = torch.arange(keys) <= torch.arange(batch).view(-1, 1, 1, 1) * 5
    elif kind == "a row that sees nothing":
        mask = values(batch, 1, queries, keys, seed=4) > -1
        mask[:, :, 0] = False
    return {"attn_mask": mask, "is_causal": kind == "causal"}


def attending(options):
    def attend(*tensors):
        mask = options["attn_mask"]
        if mask is not None and mask.is_floating_point():
            mask = mask.to(tensors[0].dtype)
        return scaled_dot_product_attention(*tensors, **{**options, "attn_mask": mask})

    return attend


@settings(max_examples=60)
@given(
    st.tuples(st.integers(2, 3), st.integers(4, 5), LENGTH, LENGTH, st.sampled_from([2, 20, 64])),
    st.sampled_from(MASKS),
    st.sampled_from([None, 0.7]),
    st.booleans(),
    THREADS,
)
@example((2, 4, 300, 300, 300), "causal", None, True, 2)
def test_any_shape_and_mask(is_taken, sizes, mask, scale, by_position, team):
    batch, heads, queries, keys, features = sizes
    tensors = [
        values(batch, length, heads, features, seed=seed).transpose(1, 2)
        for seed, length in enumerate((queries, keys, keys))
    ]
    tensors = tensors if by_position else [tensor.contiguous() for tensor in tensors]
    options = {**options_for(mask, batch, queries, keys), "scale": scale}
    with threads(team):
        assert is_taken("attention", attending(options), *tensors)


def test_slices_of_one_projection(is_taken):
    def attend(joined):
        return scaled_dot_product_attention(*joined.permute(2, 0, 3, 1, 4))

    assert is_taken("attention", attend, values(4, 9, 3, 8, 16))


def test_grouped_queries_are_stock(is_taken):
    tensors = values(2, 8, 9, 16), values(2, 2, 9, 16, seed=1), values(2, 2, 9, 16, seed=2)
    assert not is_taken("attention", attending({"attn_mask": None, "enable_gqa": True}), *tensors)
