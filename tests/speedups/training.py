"""Trains three small models: `training.py OUT [AN_EARLIER_OUT_TO_RESUME]`."""

import copy
import sys

import torch
import torch.nn.functional as F
from torch import nn

STEPS = 200


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(16, 32, batch_first=True), nn.Linear(32, 4)

    def forward(self, rows):
        return self.head(self.gru(rows)[0][:, -1])


def convolutional():
    return nn.Sequential(
        nn.Unflatten(1, (1, 16)), nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(),
        nn.MaxPool2d(2), nn.Conv2d(16, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Dropout(0.1),
        nn.Flatten(), nn.Linear(576, 4),
    )  # fmt: skip


def transformer():
    layer = nn.TransformerEncoderLayer(16, 2, 32, 0.0, "gelu", batch_first=True)
    return nn.Sequential(layer, nn.Flatten(), nn.Linear(256, 4))


def nudge(model, seed):
    """Move each first weight by one ulp, up or down."""
    generator = torch.Generator().manual_seed(seed)
    for weight in model.parameters():
        towards = torch.randn(weight.shape, generator=generator).sign() * torch.inf
        weight.data = weight.data.nextafter(towards)


def train(build, nudged_by=0, checkpoint=None):
    """The losses, and a checkpoint from halfway."""
    torch.manual_seed(0)
    model, teacher, losses = build(), torch.randn(16, 4), []
    if nudged_by:
        nudge(model, nudged_by)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    if checkpoint:
        model.load_state_dict(checkpoint["model"])
        optimizer.load_state_dict(checkpoint["optimizer"])
        torch.set_rng_state(checkpoint["generator"])
    for step in range(STEPS // 2 if checkpoint else 0, STEPS):
        if step == STEPS // 2:
            states = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            halfway = copy.deepcopy({**states, "generator": torch.get_rng_state()})
        rows = torch.randn(16, 16, 16)
        loss = F.cross_entropy(model(rows), (rows[:, -4:].sum(1) @ teacher).argmax(1))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses, dtype=torch.float64), halfway


MODELS = {"cnn": convolutional, "gru": Recurrent, "transformer": transformer}

if __name__ == "__main__":
    torch.set_num_threads(1)
    earlier = torch.load(sys.argv[2]) if sys.argv[2:] else dict.fromkeys(MODELS, (None, None))
    runs = {name: train(build, checkpoint=earlier[name][1]) for name, build in MODELS.items()}
    torch.save(runs, sys.argv[1])
