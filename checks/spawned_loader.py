"""Our loader in spawned workers gives the batches that it gives with none."""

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


def two_epochs(dataset, **options):
    torch.manual_seed(0)
    transform = v2.Compose([v2.RandomCrop(12), v2.RandomHorizontalFlip()])
    loader = torchpace.DataLoader(dataset, 50, True, batch_transform=transform, **options)
    return torch.cat([*loader, *loader])


if __name__ == "__main__":
    dataset = Noisy()
    spawned = two_epochs(dataset, num_workers=2, multiprocessing_context="spawn")
    print("the same batches:", torch.equal(spawned, two_epochs(dataset, num_workers=0)))
