"""Opens and unpacks one archive for every item."""

import os
import tempfile

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Windows(Dataset):
    def __init__(self, path):
        self.path = path

    def __len__(self):
        return 640

    def __getitem__(self, index):
        signals = np.load(self.path)["signals"]
        return signals[index], index % 2


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "all.npz")
        np.savez_compressed(path, signals=np.random.rand(640, 200).astype("f"))
        net = nn.Sequential(nn.Linear(200, 64), nn.ReLU(), nn.Linear(64, 2))
        opt = torch.optim.Adam(net.parameters())
        for x, y in DataLoader(Windows(path), 16, shuffle=True, num_workers=1):
            opt.zero_grad()
            F.cross_entropy(net(x), y).backward()
            opt.step()


if __name__ == "__main__":
    main()
