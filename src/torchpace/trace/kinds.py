"""What a span is, from its category and name, in any generation of the format."""

import re
from enum import IntEnum


class Kind(IntEnum):
    """In nesting order: of two spans over the same time, the earlier kind is the parent."""

    MODULE = 0
    PYTHON = 1
    STEP = 2
    ANNOTATION = 3
    DATALOADER = 4
    OPTIMIZER = 5
    OPERATOR = 6
    COLLECTIVE = 7  # the host's side of one
    RUNTIME = 8
    KERNEL = 9
    COLLECTIVE_KERNEL = 10
    MEMCPY = 11
    MEMSET = 12
    OTHER = 13  # shown on the timeline and counted nowhere, like the GPU's copy of a step


FRAMES = (Kind.MODULE, Kind.PYTHON)
HOST_CALLS = tuple(kind for kind in Kind if Kind.STEP <= kind <= Kind.RUNTIME)
KERNELS = (Kind.KERNEL, Kind.COLLECTIVE_KERNEL)
DEVICE_WORK = (*KERNELS, Kind.MEMCPY, Kind.MEMSET)

BY_CATEGORY = {
    "operator": Kind.OPERATOR,
    "cpu_op": Kind.OPERATOR,
    "python": Kind.OPERATOR,
    "user_annotation": Kind.ANNOTATION,
    "python_function": Kind.PYTHON,
    "kernel": Kind.KERNEL,
    "memcpy": Kind.MEMCPY,
    "gpu_memcpy": Kind.MEMCPY,
    "memset": Kind.MEMSET,
    "gpu_memset": Kind.MEMSET,
}
COLLECTIVE_SPAN = re.compile(r"(nccl|gloo|xccl|mpi|ucc|hccl):[^:]")
# Searched in the lower-cased function name; custom collectives do not say nccl.
COLLECTIVE_KERNEL = re.compile(
    r"[nr]ccl|mscclpp|nvshmem|cross_device_reduce|all_?reduce|all_?gather|reduce_?scatter"
    r"|all_?to_?all"
)


def kind_of_category(category: str) -> Kind:
    category = category.lower()
    if category.endswith(("runtime", "_driver")):
        return Kind.RUNTIME
    return BY_CATEGORY.get(category, Kind.OTHER)


def refine(kind: Kind, name: str) -> Kind:
    """The kind that a name gives a span whose category says `kind`."""
    if kind == Kind.PYTHON:
        return Kind.MODULE if name.startswith("nn.Module: ") else kind
    if kind == Kind.KERNEL:
        function = name.partition("<")[0].lower()
        return Kind.COLLECTIVE_KERNEL if COLLECTIVE_KERNEL.search(function) else kind
    if kind not in (Kind.OPERATOR, Kind.ANNOTATION) or name.startswith("aten::"):
        return kind
    if name.startswith("ProfilerStep#"):
        return Kind.STEP
    if name.startswith(("enumerate(DataLoader)#", "enumerate(DataPipe)#")):
        return Kind.DATALOADER
    if name.startswith("Optimizer."):
        return Kind.OPTIMIZER
    if name.startswith("[pl][module]"):
        return Kind.MODULE
    if name.startswith("[pl][profile]") or name.endswith("DataParallel.forward"):
        return Kind.ANNOTATION
    return Kind.COLLECTIVE if COLLECTIVE_SPAN.match(name) else kind
