"""As short as a training script can be."""

import torch
import torchvision

torch.manual_seed(0)
model = torch.nn.Linear(64, 4)
optimizer = torch.optim.Adam(model.parameters())
images = torchvision.transforms.RandomHorizontalFlip()(torch.rand(2, 8, 8))
model(images.flatten(1)).sum().backward()
optimizer.step()
print(model.bias.tolist())
