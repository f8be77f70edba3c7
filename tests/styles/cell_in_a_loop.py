"""A character model that steps an LSTMCell by hand."""

import torch
import torch.nn.functional as F
from torch import nn

cell, words, head = nn.LSTMCell(32, 64), nn.Embedding(60, 32), nn.Linear(64, 60)
opt = torch.optim.Adam([*cell.parameters(), *words.parameters(), *head.parameters()])
for _ in range(45):
    text = torch.randint(60, (200, 16))
    state, states = None, []
    for column in words(text):
        state = cell(column, state)
        states.append(state[0])
    opt.zero_grad()
    F.cross_entropy(head(torch.stack(states))[:-1].flatten(0, 1), text[1:].flatten()).backward()
    opt.step()
