"""Image operations, for one image behind a torchvision call or for a whole batch."""
