"""What a generation does to the model, and what it leaves alone."""

import copy
import io
import math
import tracemalloc
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector

from torchpace import EvolutionStrategy

INPUTS = torch.linspace(-9, 9, 20 * 4).sin().view(20, 4)


def square(outputs):
    return (outputs - 1).square().mean()


def weights(model):
    return parameters_to_vector(model.parameters()).detach()


def network():
    layers = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 2)
    return nn.Sequential(*layers)


@pytest.mark.parametrize("shaping", ["rank", "standard"])
def test_step_learns(shaping):
    strategy = EvolutionStrategy(nn.Linear(4, 2), 40, 0.05, 0.05, shaping=shaping)
    history = [strategy.step(INPUTS, square) for _ in range(60)]
    assert history[-1].loss < history[0].loss / 20
    assert [generation.number for generation in history] == list(range(60))


def test_tell_climbs():
    model = nn.Linear(3, 1)
    strategy = EvolutionStrategy(model, 20, 0.1, 0.1)
    for _ in range(60):
        strategy.tell(-(weights(member) - 2).square().sum() for member in strategy.ask())
    assert weights(model).tolist() == pytest.approx([2] * 4, abs=0.25)


@pytest.mark.parametrize(
    ("shaping", "shaped"),
    [
        ("rank", torch.tensor([5, 0, 2.5, 2.5, 1, 4]) / 5 - 0.5),
        ("standard", torch.tensor([6.0, -5, 0, 0, -2, 1]) / math.sqrt(11)),
    ],
)
def test_the_update_is_the_textbook_one(shaping, shaped):
    model = nn.Linear(30, 20)
    options = {"optimizer": torch.optim.SGD, "shaping": shaping, "weight_decay": 0.5}
    strategy = EvolutionStrategy(model, 6, 0.1, 0.2, **options)
    before = weights(model)
    noise = (torch.stack([weights(member) for member in strategy.ask()]) - before) / 0.1
    torch.testing.assert_close(noise[0::2], -noise[1::2])
    generation = strategy.tell([9, -2, 3, 3, 1, 4])
    torch.testing.assert_close(weights(model), 0.9 * before + 0.2 * shaped @ noise / (6 * 0.1))
    assert (generation.mean, generation.best, generation.std) == pytest.approx((3, 9, 11**0.5))


def test_noise_is_normal_and_never_repeats():
    model = nn.Sequential(nn.Linear(500, 200, bias=False), nn.Linear(500, 200, bias=False))
    nn.utils.vector_to_parameters(torch.zeros(200_000), model.parameters())
    rows = []
    for seed in (0, 1 << 32):
        strategy = EvolutionStrategy(model, 4, sigma=1, lr=0, seed=seed)
        for _ in range(2):
            rows += [row for member in strategy.ask()[::2] for row in weights(member).chunk(2)]
            strategy.tell([0] * 4)
    noise = torch.stack(rows).double()
    levels = torch.special.ndtr(noise.flatten().sort().values)
    assert (levels - torch.linspace(0, 1, len(levels))).abs().max() < 1.5e-3
    assert [float(noise.pow(power).mean()) for power in (2, 4)] == pytest.approx([1, 3], rel=0.01)
    lagged = torch.stack([noise[0].roll(lag) for lag in (1, 32, 128, 256)])
    for views in (torch.cat([noise, lagged]), torch.cat([noise, lagged]).square()):
        assert (views.corrcoef() - torch.eye(len(views))).abs().max() < 0.015


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("shaping", ["rank", "standard"])
def test_a_non_finite_fitness_counts_as_the_worst(bad, shaping):
    model = nn.Linear(4, 2)
    twin = copy.deepcopy(model)
    for each, value in ((model, bad), (twin, -1e300)):
        strategy = EvolutionStrategy(each, 4, shaping=shaping, seed=0)
        strategy.ask()
        assert strategy.tell([value, 1e300, -1e300, 2]).non_finite == (each is model)
    assert weights(model).isfinite().all()
    assert torch.equal(weights(model), weights(twin))


def test_a_batch_of_nan_changes_neither_weights_nor_buffers():
    model = network()
    strategy = EvolutionStrategy(model, 4, weight_decay=0.1)
    strategy.step(INPUTS, square)
    before = copy.deepcopy(model.state_dict())
    with pytest.warns(UserWarning, match="no member's fitness is finite"):
        assert strategy.step(INPUTS * math.nan, square).non_finite == 4
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_float16_weights_stay_finite():
    model = nn.Linear(4, 500).half()
    EvolutionStrategy(model, 4).step(INPUTS.half(), square)
    assert weights(model).isfinite().all()


def test_frozen_parameters_stay_and_their_layers_run_once():
    model, calls = nn.Sequential(nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 2)), []
    frozen, strategy = weights(model[0]), EvolutionStrategy(model, 40, weight_decay=1)
    assert strategy.ask()[3][0].weight is model[0].weight
    strategy.step(INPUTS, square)
    model[0].register_forward_hook(lambda *_: calls.append(1))
    strategy.step(INPUTS, square)
    assert torch.equal(weights(model[0]), frozen)
    assert len(calls) == 1


def test_tied_parameters_stay_tied_and_in_their_shared_memory():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)).share_memory()
    model[1].weight = model[0].weight
    view, before = model[0].weight.detach(), weights(model)
    strategy = EvolutionStrategy(model, 4)
    member = strategy.ask()[0]
    assert member[0].weight is member[1].weight
    strategy.step(INPUTS, square)
    assert view.is_shared() and torch.equal(view, model[1].weight)
    assert not torch.equal(weights(model), before)
    assert all(parameter.grad is None for parameter in model.parameters())


class Branching(nn.Sequential):
    """Needs the loop."""

    def forward(self, inputs):
        outputs = super().forward(inputs)
        return outputs if outputs.sum() < math.inf else -outputs


@pytest.mark.filterwarnings("ignore:EvolutionStrategy")
def test_the_loop_treats_batch_norm_and_dropout_as_the_kernels_do():
    model = network()
    looped, plain = Branching(*copy.deepcopy(model)), copy.deepcopy(model)
    fast, slow = (EvolutionStrategy(m, 8, seed=0).step(INPUTS, square) for m in (model, looped))
    assert (fast.evaluator, slow.evaluator) == ("kernels", "loop")
    torch.testing.assert_close(fast.fitness, slow.fitness, rtol=1e-5, atol=0)
    plain(INPUTS)  # running statistics move once, as the unperturbed model moves them
    for trained in (model, looped):
        torch.testing.assert_close(list(trained.buffers()), list(plain.buffers()))


def test_members_share_a_dropout_mask_that_changes_each_generation():
    strategy = EvolutionStrategy(nn.Sequential(nn.Linear(4, 50), nn.Dropout()), 6)
    state = torch.get_rng_state()
    first, second = (strategy.step(INPUTS, lambda out: (out == 0).sum()) for _ in range(2))
    assert first.std == second.std == 0
    assert first.best != second.best
    assert torch.equal(torch.get_rng_state(), state)


class Counter(nn.Linear):
    def __init__(self):
        super().__init__(4, 2)
        self.register_buffer("written", torch.zeros(()))
        self.register_buffer("assigned", torch.zeros(()))

    def forward(self, inputs):
        outputs = super().forward(inputs) + self.written + self.assigned
        self.written += outputs.mean()
        self.assigned = self.assigned + 1
        return outputs


@pytest.mark.filterwarnings("ignore:EvolutionStrategy")
@pytest.mark.parametrize("wrapper", [nn.Sequential, Branching])
def test_every_member_starts_from_the_same_buffers(same_as_loop, wrapper):
    model = wrapper(Counter())
    for calls in (1, 2):
        same_as_loop(model, INPUTS)
        assert model[0].assigned == calls


@pytest.mark.filterwarnings("ignore:EvolutionStrategy")
def test_an_interrupted_generation_leaves_the_model_as_it_was():
    model, calls = Branching(*network()), iter(range(4))
    before, strategy = copy.deepcopy(model.state_dict()), EvolutionStrategy(model, 8)

    def loss(outputs):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return square(outputs)

    with pytest.raises(KeyboardInterrupt):
        strategy.step(INPUTS, loss)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert strategy.generation == 0


def test_under_inference_mode_and_torch_compile():
    strategy = EvolutionStrategy(torch.compile(network(), backend="eager"), 4)
    with torch.inference_mode():
        assert strategy.step(INPUTS + 1, square).evaluator == "kernels"
    assert strategy.step(INPUTS, square).evaluator == "kernels"


def test_threads_are_as_they_were():
    before = torch.__config__.parallel_info()
    EvolutionStrategy(network(), 40).step(INPUTS, square)
    assert torch.__config__.parallel_info() == before


def test_memory_does_not_grow_with_the_population():
    strategy = EvolutionStrategy(nn.Sequential(nn.Linear(4, 800), nn.Linear(800, 800)), 100)
    strategy.step(INPUTS, square)  # loads the kernels
    strategy = EvolutionStrategy(strategy.model, 100)
    tracemalloc.start()  # it sees the evaluator's blocks, which are NumPy's
    strategy.step(INPUTS, square)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 4e6 < peak < 40e6  # all members would take 256 MB


def test_a_checkpoint_resumes_exactly():
    def make(seed, population):
        model = network()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
        return EvolutionStrategy(
            model, population, lambda number: 0.1 / (1 + number), optimizer=optimizer, seed=seed
        )

    original, resumed, file = make(1, 8), make(2, 4), io.BytesIO()
    original.step(INPUTS, square)
    state = original.state_dict()
    expected = [original.step(INPUTS, square) for _ in range(2)]
    torch.save(state, file)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    found = [resumed.step(INPUTS, square) for _ in range(2)]
    assert [generation.sigma for generation in found] == [0.1 / 2, 0.1 / 3]
    assert torch.equal(found[1].fitness, expected[1].fitness)
    states = resumed.model.state_dict(), original.model.state_dict()
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_a_checkpoint_of_the_first_release_goes_on_as_it_did():
    folder = Path(__file__).with_name("written_by_85722b6")
    state, later = (torch.load(folder / name) for name in ("state.pt", "two_generations_later.pt"))
    model = nn.Sequential(nn.Linear(4, 80), nn.BatchNorm1d(80), nn.Tanh(), nn.Linear(80, 2))
    strategy = EvolutionStrategy(model)
    strategy.load_state_dict(state)
    again = strategy.state_dict()
    torch.testing.assert_close(again.pop("model"), state.pop("model"), rtol=0, atol=0)
    moments = [each["optimizer"].pop("state") for each in (again, state)]
    torch.testing.assert_close(*moments, rtol=0, atol=0)
    assert again == state
    fitness = [strategy.step(INPUTS, square).fitness for _ in range(2)]
    torch.testing.assert_close(fitness, later["fitness"], rtol=1e-5, atol=0)
    torch.testing.assert_close(model.state_dict(), later["model"])
