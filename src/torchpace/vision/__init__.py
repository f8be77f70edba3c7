"""torchvision's transforms and their kernels, for `run`, `batched` and the loader."""
