"""A GRU learns to smooth noisy sensor readings. An ordinary script, which knows nothing of us."""

import time

import torch
from torch import nn

torch.manual_seed(0)
clean = torch.sin(torch.linspace(0, 20, 400)[None, :, None] * torch.rand(192, 1, 4))
noisy = clean + 0.3 * torch.randn_like(clean)


class Smoother(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gru = nn.GRU(4, 48, batch_first=True)
        self.head = nn.Linear(48, 4)

    def forward(self, readings: torch.Tensor) -> torch.Tensor:
        states, _ = self.gru(readings)
        return self.head(states)


model = Smoother()
optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
for epoch in range(4):
    started = time.perf_counter()
    for readings, wanted in zip(noisy.split(12), clean.split(12)):
        loss = nn.functional.mse_loss(model(readings), wanted)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(
        f"epoch={epoch} seconds={time.perf_counter() - started:.3f} loss={loss.item():.5f}",
        flush=True,
    )
