"""What the tests of single operators share: inputs, and float64 as the judge."""

import contextlib

import torch
from hypothesis import strategies as st

SPECIAL = st.sampled_from([None] * 4 + [float("nan"), float("inf"), -float("inf")])
THREADS = st.sampled_from([1, 2, 3, 8])


@contextlib.contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def values(*shape, seed=0, special=None):
    generator = torch.Generator().manual_seed(seed)
    tensor = torch.randn(shape, generator=generator)
    if special is not None and tensor.numel():
        tensor.view(-1)[torch.randint(tensor.numel(), (2,), generator=generator)] = special
    return tensor


def with_gradients(function, *tensors, dtype=torch.float32):
    """The function's result, then the gradient of each tensor that is not None."""
    leaves = [t if t is None else t.detach().to(dtype).requires_grad_() for t in tensors]
    result = function(*leaves)
    given = [leaf for leaf in leaves if leaf is not None]
    return [result, *torch.autograd.grad(result, given, values(*result.shape, seed=9).to(dtype))]


def assert_as_accurate(ours, stock, exact):
    """Stock's strides and special values, and at most four times its error or a few ulps."""
    for our, their, true in zip(ours, stock, exact, strict=True):
        assert (our.shape, our.stride(), our.dtype) == (their.shape, their.stride(), their.dtype)
        finite = their.isfinite() & true.isfinite()
        # Times padding, an infinity is NaN in some of torch's own kernels and not in others.
        agreed = their.isclose(true.to(their.dtype), equal_nan=True) & ~finite
        torch.testing.assert_close(our[agreed], their[agreed], equal_nan=True)
        if finite.any():
            our_error, their_error = ((t - true)[finite].abs().max() for t in (our, their))
            # A handful of sums may all have cancelled, and then say nothing of their terms' size.
            size = true[finite].abs().max().clamp(min=4 if finite.sum() < 10 else 0)
            assert our_error <= 4 * their_error + 5e-7 * size
