"""The fixed list of models: each with random data of its usual shape, a loss and an optimizer."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

WORDS, TOKENS = 2000, 32


def mlp(*widths: int) -> nn.Module:
    layers = [layer for pair in zip(widths, widths[1:]) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def lenet() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), mlp(400, 120, 84, 10),
    )  # fmt: skip


def vgg11() -> nn.Module:
    """torchvision's convolutions, with the one linear layer that is usual at 32 pixels."""
    from torchvision.models import vgg

    features = vgg.make_layers(vgg.cfgs["A"], batch_norm=True)
    return nn.Sequential(features, nn.Flatten(), nn.Linear(512, 10))


def mobilenet() -> nn.Module:
    from torchvision.models import mobilenet_v3_small

    return mobilenet_v3_small(num_classes=10)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList([self.block(3, 16), self.block(16, 32)])
        self.middle = self.block(32, 64)
        self.widen = nn.ModuleList([nn.ConvTranspose2d(2 * n, n, 2, stride=2) for n in (32, 16)])
        self.up = nn.ModuleList([self.block(64, 32), self.block(32, 16)])
        self.head = nn.Conv2d(16, 2, 1)

    @staticmethod
    def block(inputs: int, outputs: int) -> nn.Module:
        layers: list[nn.Module] = []
        for width in (inputs, outputs):
            convolution = nn.Conv2d(width, outputs, 3, padding=1, bias=False)
            layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
        return nn.Sequential(*layers)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        skips = []
        for block in self.down:
            skips.append(block(maps))
            maps = F.max_pool2d(skips[-1], 2)
        maps = self.middle(maps)
        for widen, block in zip(self.widen, self.up):
            maps = block(torch.cat([widen(maps), skips.pop()], 1))
        return self.head(maps)


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, 128), nn.Embedding(TOKENS, 128)
        layer = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
        self.layers, self.head = nn.TransformerEncoder(layer, 2), nn.Linear(128, 10)

    def forward(self, words: torch.Tensor) -> torch.Tensor:
        return self.head(self.layers(self.words(words) + self.places.weight).mean(1))


class Seq2Seq(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.source, self.target = nn.Embedding(WORDS, 128), nn.Embedding(WORDS, 128)
        self.encoder = nn.GRU(128, 256, batch_first=True)
        self.decoder = nn.GRU(128, 256, batch_first=True)
        self.head = nn.Linear(256, WORDS)

    def forward(self, source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        state = self.encoder(self.source(source))[1]
        return self.head(self.decoder(self.target(target), state)[0]).flatten(0, 1)


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.head = nn.Embedding(10 * WORDS, 100), nn.Linear(256, 17)
        self.lstm = nn.LSTM(100, 128, batch_first=True, bidirectional=True)

    def forward(self, words: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(self.words(words))[0]).flatten(0, 1)


class Recommender(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.users, self.items = nn.Embedding(50_000, 64), nn.Embedding(20_000, 64)
        self.head = mlp(128, 64, 32, 2)

    def forward(self, users: torch.Tensor, items: torch.Tensor) -> torch.Tensor:
        return self.head(torch.cat([self.users(users), self.items(items)], 1))


def adam(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.Adam(model.parameters(), lr=1e-3)


def adamw(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.AdamW(model.parameters(), lr=1e-3)


def sgd(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=5e-4)


def resnet18() -> nn.Module:
    import torchvision

    return torchvision.models.resnet18()


def dqn() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU(),
        nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten(), mlp(3136, 512, 10),
    )  # fmt: skip


class Ragged(nn.Module):
    """Each batch has a length of its own."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv1d(32, 32, 5, padding=2), nn.ReLU(), nn.MaxPool1d(2), nn.Conv1d(32, 10, 3)
        )

    def forward(self, signals: torch.Tensor) -> torch.Tensor:
        length = int(torch.randint(40, 400, ()))
        return self.layers(signals[..., :length].contiguous()).mean(2)


@dataclass(frozen=True)
class Task:
    model: Callable[[], nn.Module]
    optimizer: Callable[[nn.Module], torch.optim.Optimizer] | None  # None for inference
    batch: Callable[[int], tuple[torch.Tensor, ...]]  # the model's inputs, then the labels


def labelled(*shape: int) -> Callable[[int], tuple[torch.Tensor, ...]]:
    return lambda size: (torch.randn(size, *shape), torch.randint(10, (size,)))


def text(size: int, words: int = WORDS) -> torch.Tensor:
    return torch.randint(words, (size, TOKENS))


TASKS = {
    "mlp": Task(lambda: mlp(784, 512, 512, 10), adam, labelled(784)),
    "wide-mlp": Task(lambda: mlp(784, 5120, 5120, 10), adam, labelled(784)),
    "lenet": Task(lenet, sgd, labelled(1, 28, 28)),
    "vgg11": Task(vgg11, sgd, labelled(3, 32, 32)),
    "mobilenet": Task(mobilenet, sgd, labelled(3, 32, 32)),
    "unet": Task(UNet, adam, lambda n: (torch.randn(n, 3, 32, 32), torch.randint(2, (n, 32, 32)))),
    "transformer": Task(Encoder, adamw, lambda n: (text(n), torch.randint(10, (n,)))),
    "seq2seq": Task(Seq2Seq, adam, lambda n: (text(n), text(n), text(n).flatten())),
    "dqn": Task(dqn, adam, labelled(4, 84, 84)),
    "ragged": Task(Ragged, adam, labelled(32, 400)),
    "inference": Task(lenet, None, labelled(1, 28, 28)),
    "resnet18": Task(resnet18, sgd, labelled(3, 224, 224)),
    "tagger": Task(Tagger, adam, lambda n: (text(n, 10 * WORDS), text(n, 17).flatten())),
    "recommender": Task(
        Recommender, adam, lambda n: tuple(torch.randint(k, (n,)) for k in (50_000, 20_000, 2))
    ),
}


def training_step(
    name: str, batch_size: int, compiled: bool = False, device: str = "cpu"
) -> Callable[[], float]:
    """A function that trains the named model on a new batch, and gives the loss."""
    torch.manual_seed(0)
    task = TASKS[name]
    model = task.model().to(device)
    optimizer = task.optimizer and task.optimizer(model)
    batches = [[part.to(device) for part in task.batch(batch_size)] for _ in range(16)]
    forward = torch.compile(model) if compiled else model

    def step() -> float:
        batches.append(batches.pop(0))
        *inputs, labels = batches[0]
        if optimizer is None:
            with torch.no_grad():
                return forward(*inputs).sum().item()
        optimizer.zero_grad()
        loss = F.cross_entropy(forward(*inputs), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
