"""What the speed-ups of torchvision's transforms share. Loaded only once torchvision is."""
