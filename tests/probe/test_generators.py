import numpy as np

from torchpace.probe.generators import _leads_to


def test_drawing_is_told_from_seeding():
    generator = np.random.RandomState(0)
    bits = generator._bit_generator
    first = bits.state
    generator.randn(300_000)
    assert _leads_to(type(bits), first, bits.state)
    generator.seed(1)
    generator.randn(10)
    assert not _leads_to(type(bits), first, bits.state)
