"""Reading the files that `torch.save` writes."""
