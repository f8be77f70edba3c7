"""Small training scripts in many styles, each run in a fork: `scripts.py FILE` saves the results.

They are forks of one process, and not files of their own, to import torch only once.
"""

import copy
import io
import os
import pickle
import signal
import sys
import traceback

import numpy as np
import torch
import torch._dynamo
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

SCRIPTS = []


def script(function):
    SCRIPTS.append(function)
    return function


def cnn():
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.Tanh(), nn.MaxPool2d(2),
        nn.Conv2d(16, 16, 3, padding=1), nn.Dropout(0.2), nn.Flatten(), nn.Linear(1024, 4),
    )  # fmt: skip


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(16, 8, 2, batch_first=True, dropout=0.1, bidirectional=True)

    def forward(self, images):
        return self.rnn(images.flatten(1, 2))[0][:, -1, :4]


def images():
    return torch.randn(16, 3, 16, 16)


def train(model, call=None, steps=4, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for _ in range(steps):
        optimizer.zero_grad()
        F.cross_entropy((call or model)(images()), torch.arange(16) % 4).backward()
        optimizer.step()
    return list(model.state_dict().values())


@script
def plain():
    return train(cnn()) + train(Recurrent())


@script
def custom_autograd_function():
    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(context, value):
            return value.clone()

        @staticmethod
        def backward(context, gradient):
            return 2 * gradient

    model = cnn()
    return train(model, lambda x: Doubled.apply(model(x)))


@script
def hooks():
    model, seen = cnn(), []
    model[0].register_forward_hook(lambda _, __, output: seen.append(output.mean().detach()))
    model[4].register_full_backward_hook(lambda _, into, __: seen.append(into[0].sum()))
    model[7].weight.register_hook(lambda gradient: gradient.clamp(-0.1, 0.1))
    return train(model) + seen


@script
def pickled_model_and_optimizer():
    model = cnn()
    optimizer = torch.optim.Adam(model.parameters(), eps=1e-2)
    train(model, optimizer=optimizer)
    stored = pickle.dumps((model, optimizer))
    assert b"torchpace" not in stored
    model, optimizer = pickle.loads(stored)
    assert not optimizer.param_groups[0]["fused"]
    return train(model, optimizer=optimizer)


@script
def deep_copied_average():
    model = Recurrent()
    average = torch.optim.swa_utils.AveragedModel(copy.deepcopy(model))
    for _ in range(2):
        train(model)
        average.update_parameters(model)
    return [average.eval()(images())]


@script
def torchscript():
    stored = io.BytesIO()
    torch.jit.save(torch.jit.script(cnn()), stored)
    model = torch.jit.load(io.BytesIO(stored.getvalue()))
    return train(model) + [torch.jit.script(Recurrent().eval())(images())]


@script
def traced():
    return [torch.jit.trace(model.eval(), images())(images()) for model in (cnn(), Recurrent())]


@script
def exported():
    return [torch.export.export(cnn().eval(), (images(),)).module()(images())]


@script
def symbolically_traced():
    return train(torch.fx.symbolic_trace(cnn()))


@script
def compiled():
    model = cnn()
    return train(model, torch.compile(model, backend="eager", fullgraph=True))


@script
def checkpointed():
    model = cnn()
    again = train(model, lambda x: checkpoint(model, x.requires_grad_(), use_reentrant=True))
    return copy.deepcopy(again) + train(model, lambda x: checkpoint(model, x, use_reentrant=False))


@script
def gradient_penalty():
    results = []
    for model in (cnn(), Recurrent()):
        x = images().requires_grad_()
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        slope.square().sum().backward()
        results.append(next(model.parameters()).grad)
    return results


@script
def per_sample_gradients():
    model = cnn().eval()

    def loss(weights, image):
        return torch.func.functional_call(model, weights, image[None]).sum()

    weights = dict(model.named_parameters())
    return list(torch.vmap(torch.func.grad(loss), (None, 0))(weights, images()).values())


@script
def parametrized_and_pruned():
    model = cnn()
    parametrizations.spectral_norm(model[0])
    prune.l1_unstructured(model[4], "weight", 0.5)
    return train(model)


@script
def lazy_modules():
    model = nn.Sequential(nn.LazyConv2d(8, 3), nn.Flatten(), nn.LazyLinear(4))
    model(images())
    return train(model)


@script
def autocast():
    with torch.autocast("cpu"):
        return [nn.Linear(16, 4)(images()).float()]


@script
def closure_optimizer():
    model, x = nn.Linear(16, 1), torch.randn(64, 16)
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=3)

    def closure():
        optimizer.zero_grad()
        loss = (model(x) - 1).square().mean()
        loss.backward()
        return loss

    return [optimizer.step(closure) for _ in range(2)]


@script
def packed_and_sparse():
    words, lstm = nn.Embedding(50, 8, sparse=True), nn.LSTM(8, 8)
    packed = pack_padded_sequence(words(torch.randint(50, (40, 3))), [40, 22, 5])
    lstm(packed)[0].data.sum().backward()
    torch.optim.SGD(words.parameters(), lr=0.1).step()
    return [words.weight, lstm.weight_hh_l0.grad]


@script
def edits_its_dataset_in_place():
    dataset, seen = TensorDataset(torch.zeros(64, 2), torch.arange(64)), []
    for _ in range(2):
        for rows, indices in DataLoader(dataset, 32, shuffle=True):
            dataset.tensors[0][indices] += 1
            seen.append(rows.add_(1))
    return seen


@script
def augments_in_workers():
    try:
        import torchvision.transforms as T
    except ImportError:  # checks/versions.sh has a torch without it
        return []

    class Augmented(torch.utils.data.Dataset):
        transform = T.Compose([T.RandomCrop(12), T.RandomHorizontalFlip(), T.GaussianBlur(3)])
        stored = images()

        def __len__(self):
            return 16

        def __getitem__(self, index):
            return self.transform(self.stored[index]), np.random.rand()

    loader = DataLoader(Augmented(), 4, shuffle=True, num_workers=2)
    return [part for batch in loader for part in batch]


@script
def own_signal_handler():
    class TimeIsUp(Exception):
        pass

    def interrupt(*_):
        raise TimeIsUp

    signal.signal(signal.SIGUSR1, interrupt)
    model = cnn()
    model[0].register_forward_hook(lambda *_: signal.raise_signal(signal.SIGUSR1))
    try:
        train(model)
    except TimeIsUp:
        return train(cnn())


@script
def debugger():
    import pdb

    model, said = cnn(), io.StringIO()
    commands = io.StringIO("next\nnext\np steps\ncontinue\n")
    results = pdb.Pdb(stdin=commands, stdout=said, nosigint=True).runcall(train, model)
    assert "(Pdb) 4" in said.getvalue()
    return results


@script
def own_profiler():
    with torch.profiler.profile(with_stack=True, record_shapes=True):
        return train(cnn())


if __name__ == "__main__":
    results = {}
    for function in SCRIPTS:
        if os.fork() == 0:
            try:
                torch.manual_seed(0)
                torch.save([each.detach() for each in function()] + [torch.rand(1)], sys.argv[1])
            except BaseException:  # noqa: BLE001 - a fork must not fall back into the loop
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        assert os.wait()[1] == 0, function.__name__
        results[function.__name__] = torch.load(sys.argv[1])
    torch.save(results, sys.argv[1])
