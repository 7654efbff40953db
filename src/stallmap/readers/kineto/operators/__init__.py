"""The FLOPs and bytes of PyTorch's operators, from their recorded arguments."""
