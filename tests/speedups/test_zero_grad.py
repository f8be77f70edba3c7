import torch


def optimizer_and_weights():
    weights = [torch.zeros(3, requires_grad=True) for _ in range(3)]
    sum(weights[1:]).sum().backward()
    return torch.optim.SGD([{"params": weights[:2]}, {"params": weights[2:]}]), weights


def test_every_group_loses_its_gradients(sped_up):
    optimizer, weights = optimizer_and_weights()
    with sped_up("zero-grad") as log:
        optimizer.zero_grad()
    assert log.details("applied")
    assert [weight.grad for weight in weights] == [None] * 3


def test_zeros_and_the_profilers_label_come_from_stock(sped_up):
    optimizer, weights = optimizer_and_weights()
    with sped_up("zero-grad") as log:
        optimizer.zero_grad(set_to_none=False)
        assert torch.equal(weights[2].grad, torch.zeros(3))
        with torch.autograd.profiler.profile() as profile:
            optimizer.zero_grad()
    assert not log.entries
    assert "Optimizer.zero_grad#SGD.zero_grad" in [event.name for event in profile.function_events]
