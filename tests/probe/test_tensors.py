import pytest
import torch

from torchpace.probe.tensors import denormal_share, digest, padded_share


def test_padding_at_either_end():
    tokens = torch.arange(1, 129).reshape(4, 32)
    tokens[0, 8:] = tokens[1, 24:] = 0
    assert padded_share(tokens) == padded_share(tokens.flip(1)) == 0.25
    assert padded_share(tokens[..., None].float().repeat(1, 1, 3)) == 0.25


def test_sparse_features_are_not_padding():
    sparse = (torch.rand(8, 200, generator=torch.Generator().manual_seed(0)) < 0.02).long()
    assert padded_share(sparse) == 0


def test_denormal_share():
    values = torch.ones(200)
    values[:50], values[50:60] = 1e-40, 0
    assert denormal_share(values) == 0.25


@pytest.mark.parametrize("tensor", [torch.ones(4, device="meta"), torch.ones(1).expand(10**9)])
def test_memory_that_is_not_there_is_not_read(tensor):
    assert digest(tensor) is denormal_share(tensor) is None


def test_transformed_tensors_are_not_read():
    seen = []
    torch.vmap(lambda row: seen.append(digest(row)) or row)(torch.ones(3, 4))
    assert seen == [None]
