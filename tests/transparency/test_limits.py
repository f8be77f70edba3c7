"""Scripts that go to the edge of what Python and torch allow."""

import pytest

DEEPEST_TREE = """
    import bisect, sys, torch
    class Tree(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.leaf = torch.nn.GRU(4, 4)
        def forward(self, x, depth):
            return self(x, depth - 1).tanh() if depth else self.leaf(x)[0]
    model = Tree()
    optimizer = torch.optim.Adam(model.parameters())
    def trains(depth):
        try:
            model(torch.ones(16, 2, 4), depth).sum().backward()
        except RecursionError:
            return False
        optimizer.step()
        return True
    assert trains(1)
    for limit in (None, 3000):
        limit and sys.setrecursionlimit(limit)
        depth = bisect.bisect(range(sys.getrecursionlimit()), False, key=lambda n: not trains(n))
        print(sys.getrecursionlimit(), depth)
"""


def test_recursion_goes_as_deep_as_under_python(script, python, torchpace_cli):
    def limits_and_depths(done):
        numbers = list(map(int, done.stdout.split()))
        return numbers[::2], numbers[1::2]

    name = script(DEEPEST_TREE)
    limits, depths = limits_and_depths(python(name))
    for verb in ("why", "run"):
        our_limits, our_depths = limits_and_depths(torchpace_cli(verb, name))
        assert our_limits == limits == [1000, 3000]
        assert all(ours >= stock for ours, stock in zip(our_depths, depths, strict=True)), verb


@pytest.mark.skipif("sys.platform == 'win32'")
@pytest.mark.parametrize("verb", ["why", "run"])
def test_ctrl_c_stays_a_keyboard_interrupt(script, torchpace_cli, verb):
    name = script("""
        import signal, torch
        from torch import nn
        eager = nn.Sequential(*[nn.Conv2d(16, 16, 3, padding=1) for _ in range(4)])
        optimizer = torch.optim.Adam(eager.parameters())
        images = torch.utils.data.TensorDataset(torch.randn(64, 16, 16, 16))
        def train(model):
            for (batch,) in torch.utils.data.DataLoader(images, 32):
                model(batch).sum().backward()
                optimizer.step()
        signal.signal(signal.SIGALRM, signal.default_int_handler)  # what Ctrl-C runs
        for model in (eager, torch.jit.script(eager)):
            train(model)
            for n in range(20):
                try:
                    signal.setitimer(signal.ITIMER_REAL, 0.01 + n * 0.0017, 1)
                    while True:
                        train(model)
                except BaseException as error:
                    signal.setitimer(signal.ITIMER_REAL, 0)
                    torch.set_grad_enabled(True)  # it may have come within the optimizer
                    print(type(error).__name__)
    """)
    assert torchpace_cli(*verb.split(), name).stdout.split() == ["KeyboardInterrupt"] * 40
