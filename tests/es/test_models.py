"""Whole models, written as people write them, against a plain loop."""

from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

import torchpace
from benchmarks import es_tasks
from benchmarks.workloads.es_distill import small_cnn


class Model(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def two_layers(function):
    return Model(function, a=nn.Linear(6, 6), b=nn.Linear(6, 6))


def test_the_distillation_student(same_as_loop):
    labels = torch.randint(10, (40,))
    generation = same_as_loop(
        small_cnn(50), torch.randn(40, 1, 28, 28), lambda logits: F.cross_entropy(logits, labels)
    )
    assert generation.evaluator == "kernels"


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("batch", "evaluator"), [(20, "kernels"), (3, "batched")])
def test_torchvision_residual_blocks(same_as_loop, training, batch, evaluator):
    block = torchvision.models.resnet.BasicBlock
    shortcut = nn.Sequential(nn.Conv2d(16, 32, 1, 2, bias=False), nn.BatchNorm2d(32))
    model = nn.Sequential(nn.Conv2d(3, 16, 3), block(16, 16), block(16, 32, 2, shortcut))
    generation = same_as_loop(model.train(training), torch.randn(batch, 3, 14, 14))
    assert generation.evaluator == evaluator


def gated(self, x):
    h = F.relu(self.a(x))
    h = h + self.b(h)
    h = h * torch.sigmoid(self.gate(h.mean((2, 3))))[:, :, None, None] * self.scale
    return torch.cat([h, x, 1 - h / 2], 1).amax(-1, keepdim=True).view(x.size(0), -1)


def test_residuals_gates_and_concatenation(same_as_loop):
    model = Model(
        gated,
        a=nn.Conv2d(2, 16, 3, padding=1),
        b=nn.Conv2d(16, 16, 3, padding=1),
        gate=nn.Linear(16, 16),
        scale=nn.Parameter(torch.rand(16, 1, 1)),
    )
    assert same_as_loop(model, torch.randn(20, 2, 8, 8)).evaluator == "kernels"


def accumulates(self, x):
    total = torch.zeros(len(x), 6)
    for _ in range(2):
        x += self.a(x).tanh_()
        total += self.b(x)
    total[:, 0] = x[:, 1]
    return total


@pytest.mark.parametrize(
    "forward",
    [
        accumulates,
        lambda self, x: self.b(self.a(x.mul_(2))),
        lambda self, x: self.a(x) + self.b(x),
        lambda self, x: (h := self.a(x)) + F.relu(h) + h,
        lambda self, x: (h := self.a(x)) + h,
        lambda self, x: self.a(x) @ self.b.weight.T,
        lambda self, x: F.linear(self.a(x), self.a.weight.t(), self.b.bias.exp()),
        lambda self, x: F.linear(input=x, weight=self.a.weight, bias=self.b.bias),
        lambda self, x: torch.stack(self.a(x).chunk(2, 1)).max(0).values,
        lambda self, x: self.b(self.a(x) - self.a(x).mean(0)),
        lambda self, x: self.a(x).argmax(1).float(),
        lambda self, x: x * 2,
    ],
)
@pytest.mark.parametrize("batch", [1, 20])
def test_custom_forwards(same_as_loop, forward, batch):
    assert same_as_loop(two_layers(forward), torch.randn(batch, 6)).reason is None


def language_model():
    model = Model(
        lambda self, tokens: self.head(self.encoder(self.rnn(self.embed(tokens))[0])),
        embed=nn.Embedding(11, 8),
        rnn=nn.LSTM(8, 8, batch_first=True),
        encoder=nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True),
        head=nn.Linear(8, 11),
    )
    model.head.weight = model.embed.weight
    return model


def test_recurrence_attention_and_tied_weights(same_as_loop):
    assert same_as_loop(language_model().eval(), torch.randint(11, (7, 5))).evaluator == "batched"


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.bfloat16, 2e-2)], ids=str
)
def test_other_precisions_take_the_path_of_a_gpu(same_as_loop, dtype, tolerance):
    model, inputs = small_cnn(8).to(dtype), torch.randn(2, 1, 28, 28, dtype=dtype)
    assert same_as_loop(model, inputs, tolerance=tolerance).evaluator == "batched"


@pytest.mark.parametrize("room", [0, 1 << 20], ids=["drawn again", "kept"])
def test_noise_from_torchs_generator_as_on_a_gpu(same_as_loop, monkeypatch, room):
    monkeypatch.setattr("torchpace.es.noise.room_on", lambda device: room)
    monkeypatch.setattr("torchpace.es.noise._MOST_PAIRS_A_LAUNCH", 32)
    monkeypatch.setattr("torchpace.es.noise._by_kernel", lambda tensor: False)
    model, inputs = nn.Linear(6, 1).double(), torch.randn(20, 6).double()
    assert same_as_loop(model, inputs, population=150).evaluator == "batched"
    strategy = torchpace.EvolutionStrategy(model, 150, 0.05, 0.05)
    losses = [strategy.step(inputs, lambda out: out.square().mean()).loss for _ in range(30)]
    assert losses[-1] < losses[0] / 10


@pytest.mark.cuda
def test_cuda(same_as_loop):
    model = nn.Sequential(small_cnn(50), nn.BatchNorm1d(10)).cuda()
    generation = same_as_loop(model, torch.randn(40, 1, 28, 28).cuda(), tolerance=1e-2)  # TF32
    assert generation.evaluator == "batched"


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["mlp", "residual", "colour_residual", "transformer"])
def test_the_benchmark_models_on_cuda(same_as_loop, monkeypatch, name):
    monkeypatch.setattr(es_tasks, "fashion", lambda count: (torch.randn(8, 1, 28, 28), None))
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    task = es_tasks.TASKS[name]()
    generation = same_as_loop(task.model.cuda(), task.inputs.cuda(), tolerance=1e-3)
    assert generation.evaluator == "batched"


@pytest.mark.cuda
def test_learning_on_cuda_leaves_its_generator_alone_and_resumes():
    def started():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 16), nn.Dropout(0.1), nn.Linear(16, 1)).cuda()
        return torchpace.EvolutionStrategy(model, 64, sigma=0.05, lr=0.03, seed=1)

    def loss(outputs):
        return (outputs - 3).square().mean()

    strategy, resumed, inputs = started(), started(), torch.randn(32, 4, device="cuda")
    before = torch.cuda.get_rng_state()
    best = [strategy.step(inputs, loss).best for _ in range(40)]
    assert best[-1] > best[0] / 10 and torch.equal(before, torch.cuda.get_rng_state())
    resumed.load_state_dict(strategy.state_dict())
    assert torch.equal(resumed.step(inputs, loss).fitness, strategy.step(inputs, loss).fitness)


def test_channels_last_and_reparametrised_weights(same_as_loop):
    model = small_cnn(8).to(memory_format=torch.channels_last)
    nn.utils.parametrizations.weight_norm(model[7])
    assert same_as_loop(model, torch.randn(20, 1, 28, 28)).evaluator == "kernels"


def test_several_inputs_and_outputs(same_as_loop):
    model = two_layers(lambda self, x, y: {"sum": self.a(x) + self.b(y), "rest": (y, None, 3)})
    inputs = torch.randn(20, 6), torch.randn(20, 6)

    def loss(outputs):
        return (outputs["sum"] * outputs["rest"][0]).sum() * outputs["rest"][2]

    first = same_as_loop(model, inputs, loss, tolerance=1e-4)
    by_name = torchpace.EvolutionStrategy(model, 2).step(dict(zip("xy", inputs)), loss)
    assert first.evaluator == by_name.evaluator == "kernels"


@pytest.mark.parametrize(
    "loss",
    [
        lambda outputs: outputs.numpy().std(),
        lambda outputs: outputs.add_(1).square().mean().item(),
        lambda outputs: outputs.max() if outputs.sum() > 0 else outputs.min(),
        lambda outputs: (outputs > 0).sum()[None],
    ],
)
def test_any_loss_of_the_outputs_keeps_the_kernels(same_as_loop, loss):
    assert same_as_loop(nn.Linear(6, 3), torch.randn(20, 6), loss).evaluator == "kernels"


def writes_through_a_view(self, x):
    h = self.a(x)
    h[:, :2].mul_(3)
    return self.b(h)


def under_autocast(self, x):
    with torch.autocast("cpu"):
        return self.a(x).float()


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (lambda self, x: self.a(x) if self.b(x).sum() > 0 else x, "reads numbers"),
        (lambda self, x: torch.from_numpy(self.a(x).numpy() ** 2), "numpy"),
        (lambda self, x: (h := self.a(x))[h > 0], "different shapes"),
        (writes_through_a_view, "through a view"),
        (under_autocast, "autocast"),
        (lambda self, x: x @ self.a.weight.data.clamp_(-0.41, 0.41) + self.a(x), ".data"),
    ],
)
def test_falls_back_and_says_why(same_as_loop, forward, reason):
    with pytest.warns(UserWarning, match=reason):
        generation = same_as_loop(two_layers(forward), torch.randn(20, 6))
    assert generation.evaluator == "loop"
    assert reason in generation.reason


@pytest.mark.filterwarnings("ignore")
def test_work_that_the_recorder_cannot_see_is_caught(same_as_loop):
    def unseen(self, x):
        h = self.a(x)
        with torch._C.DisableTorchFunction():  # as in TorchScript or a C++ extension
            hidden = self.b(h)
        return h + hidden

    assert "outside" in same_as_loop(two_layers(unseen), torch.randn(20, 6)).reason


@pytest.mark.filterwarnings("ignore")
def test_a_scripted_model(same_as_loop):
    model = torch.jit.trace(nn.Linear(6, 3), torch.ones(1, 6))
    generation = same_as_loop(model, torch.randn(20, 6))
    assert "TorchScript" in generation.reason
    assert generation.std > 0


@dataclass
class Outputs:
    logits: torch.Tensor


@pytest.mark.filterwarnings("ignore:EvolutionStrategy")
def test_outputs_inside_an_unknown_object(same_as_loop):
    model = two_layers(lambda self, x: Outputs(self.a(x)))
    assert same_as_loop(model, torch.randn(20, 6), lambda out: out.logits.std()).reason


def test_a_loss_that_reads_parameters_sees_each_members_own():
    model = nn.Linear(6, 3)
    strategy = torchpace.EvolutionStrategy(model, 4, 0.1)
    expected = [-float(member.weight.sum()) for member in strategy.ask()]
    with pytest.warns(UserWarning, match="the loss uses parameters"):
        generation = strategy.step(torch.randn(20, 6), lambda outputs: model.weight.sum())
    assert generation.fitness.tolist() == pytest.approx(expected)


def test_small_chunks_and_waves_change_nothing(same_as_loop, monkeypatch):
    monkeypatch.setattr("torchpace.es.population._CPU_CHUNK", 1)
    monkeypatch.setattr("torchpace.es.population._WAVE", 1)
    assert same_as_loop(small_cnn(8), torch.randn(20, 1, 28, 28), population=14).reason is None
