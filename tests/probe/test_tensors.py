import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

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


def with_storage_of(byte_count, tensor):
    tensor.untyped_storage().resize_(byte_count)
    return tensor


def fake():
    with FakeTensorMode():
        return torch.ones(4, 16, 2)


def batch():
    return torch.ones(4, 16, 2)


UNREADABLE = {
    "freed": lambda: with_storage_of(0, batch()),
    "freed, at an offset": lambda: with_storage_of(0, batch()[2:]),
    "shrunk": lambda: with_storage_of(batch().nbytes - 1, batch()),
    "shrunk below a view": lambda: with_storage_of(
        256, batch().as_strided((2, 16, 2), (32, 2, 1), 64)
    ),
    "overlapping": lambda: batch().as_strided((10**6, 16, 2), (0, 2, 1)),
    "meta": lambda: batch().to("meta"),
    "fake": fake,
    "subclass": lambda: batch().as_subclass(type("Mine", (torch.Tensor,), {})),
    "sparse": lambda: batch().to_sparse(),
    "compressed": lambda: batch().to_sparse_csr(),
    "oneDNN": lambda: batch().to_mkldnn(),
    "nested": lambda: torch.nested.nested_tensor([batch(), batch()[1:]]),
    "zeros without memory": lambda: torch._efficientzerotensor((4, 16, 2))[1:],
    "empty": lambda: batch()[:0],
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", UNREADABLE)
def test_memory_that_is_not_there_is_not_read(kind):
    tensor = UNREADABLE[kind]()
    results = [look(tensor) for look in (digest, denormal_share, padded_share)]
    assert results == [None] * 3


def test_a_view_is_read_at_its_own_offset():
    values = torch.arange(200, dtype=torch.uint8)
    assert digest(values[197:]) == bytes([197, 198, 199] * 2)


def test_transformed_tensors_are_not_read():
    seen = []
    torch.vmap(lambda row: seen.append(digest(row)) or row)(torch.ones(3, 4))
    torch.func.grad(lambda row: seen.append(digest(row)) or row.sum())(torch.ones(4))
    torch.func.functionalize(lambda row: seen.append(digest(row)) or row)(torch.ones(4))
    assert seen == [None] * 3
