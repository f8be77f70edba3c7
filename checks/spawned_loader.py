"""Our loader in spawned workers gives the batches that torch's gives."""

import torch
from torchvision.transforms import v2

import torchpace


class Noisy(torch.utils.data.Dataset):
    def __init__(self):
        self.images = [torch.rand(3, 16, 16) for _ in range(400)]

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.images[index] + torch.randn(1)


def two_epochs(kind, dataset, **options):
    torch.manual_seed(0)
    loader = kind(dataset, 50, True, num_workers=2, multiprocessing_context="spawn", **options)
    return torch.cat([*loader, *loader])


if __name__ == "__main__":
    dataset = Noisy()
    crop = v2.CenterCrop(12)
    ours = two_epochs(torchpace.DataLoader, dataset, batch_transform=crop)
    stock = crop(two_epochs(torch.utils.data.DataLoader, dataset))
    print("the same batches:", torch.equal(ours, stock))
