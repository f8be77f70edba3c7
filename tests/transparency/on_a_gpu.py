"""Small training scripts in the styles that GPUs bring: `on_a_gpu.py FILE` saves the results."""

import os
import sys
import tempfile

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

STEPS = 40  # enough for the probe to time some with its events
SCRIPTS = []


def script(function):
    SCRIPTS.append(function)
    return function


def cnn():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.Tanh(), nn.MaxPool2d(2),
        nn.Dropout(0.2), nn.Flatten(), nn.Linear(128, 4),
    ).cuda()  # fmt: skip


def images(count=16):
    return torch.randn(count, 3, 8, 8)


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=0.01)


def step(model, optimizer, inputs):
    optimizer.zero_grad()
    model(inputs).square().mean().backward()
    optimizer.step()


def trained(model, batches=None, optimizer=None):
    optimizer = optimizer or sgd(model)
    for inputs in batches or (images() for _ in range(STEPS)):
        step(model, optimizer, inputs.cuda())
    return model


@script
def loader_with_workers():
    loader = DataLoader(TensorDataset(images(16 * STEPS)), 16, shuffle=True, num_workers=2)
    return trained(cnn(), (inputs for _ in range(2) for (inputs,) in loader))


@script
def adamw():
    model = cnn()
    return trained(model, optimizer=torch.optim.AdamW(model.parameters(), 1e-4))


@script
def gradient_scaler_that_skips_steps():
    model, scaler = cnn(), torch.amp.GradScaler(init_scale=2.0**24)
    optimizer = sgd(model)
    for _ in range(STEPS):
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            loss = F.mse_loss(model(images().cuda()), torch.ones(16, 4, device="cuda"))
        scaler.scale(loss * 0.1).backward()
        scaler.step(optimizer)
        scaler.update()
    return model


@script
def captured_in_a_graph():
    model, inputs, side = cnn(), images().cuda(), torch.cuda.Stream()
    optimizer, graph = sgd(model), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step(model, optimizer, inputs)
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        for _ in range(STEPS // 2):
            step(model, optimizer, inputs)
    graph.replay()
    return trained(model, optimizer=optimizer)


@script
def cudnn_recurrence():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = nn.GRU(8, 8, 2, batch_first=True)

        def forward(self, inputs):
            return self.rnn(inputs.flatten(1, 2))[0]

    return trained(Recurrent().cuda())


@script
def data_parallel():
    return trained(nn.DataParallel(cnn()))


@script
def one_rank_of_nccl():
    with tempfile.TemporaryDirectory() as folder:
        dist.init_process_group("nccl", f"file://{folder}/store", rank=0, world_size=1)
        model = trained(nn.parallel.DistributedDataParallel(cnn()))
        dist.destroy_process_group()
    return model


if __name__ == "__main__":
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.backends.cudnn.deterministic, torch.backends.cudnn.allow_tf32 = True, False
    results = {}
    for function in SCRIPTS:
        torch.manual_seed(0)
        weights = list(function().state_dict().values())
        results[function.__name__] = [*weights, torch.rand(1), torch.rand(1, device="cuda")]
    torch.save(results, sys.argv[1])
