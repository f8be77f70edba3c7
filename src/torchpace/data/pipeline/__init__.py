"""What `batched` is made of: torchvision transforms as programs, and the ways to run those."""
