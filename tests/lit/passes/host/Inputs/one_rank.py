"""A process group named 0, with this process as its only member, so that collectives can run."""

import torch.distributed as dist

import toroid

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)


class Unchanged(toroid.Choices):
    """A file that is loaded must define something."""
