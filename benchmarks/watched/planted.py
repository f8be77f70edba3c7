"""Steps with four planted costs, each timed by the script itself. Prints their true shares."""

import json
import sys
import time

import torch

scale = int(sys.argv[1])
model = torch.nn.Linear(64, 64)
inputs, matrix, numbers = torch.randn(32, 64), torch.randn(200, 200), list(range(20_000 * scale))


def in_python():
    total = 0
    for number in range(4000 * scale):
        total += number


def native_with_the_gil():
    sum(numbers)


def native_without_the_gil():
    for _ in range(scale):
        torch.mm(matrix, matrix)


def sleeping():
    time.sleep(0.00015 * scale)


spent = dict.fromkeys([in_python, native_without_the_gil, native_with_the_gil, sleeping], 0.0)
model(inputs).sum().backward()
began = time.perf_counter()
while time.perf_counter() - began < 5:
    for cost in spent:
        started = time.perf_counter()
        cost()
        spent[cost] += time.perf_counter() - started
    model(inputs).sum().backward()
whole = time.perf_counter() - began
print(json.dumps({cost.__name__: seconds / whole for cost, seconds in spent.items()}))
