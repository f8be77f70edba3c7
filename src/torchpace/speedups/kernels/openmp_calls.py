"""The `syscall` and `shm_open` that the lasting OpenMP runtime is given, on Linux x86-64."""

from torchpace.ops.native import Int32, export, external, malloc, memcpy, variable

_SCHED_SETAFFINITY, _SCHED_GETAFFINITY = 203, 204
_MASK_BYTES = 1024  # Linux has at most 8,192 CPUs
_NOTE_BYTES = 4096
_syscall = external("syscall", int, int, int, int, int, int, int, int)
_memfd_create = external("memfd_create", Int32, int, Int32)
_ftruncate = external("ftruncate", Int32, Int32, int)
_first_cpus = variable("first_cpus")


@export
def note_first_cpus() -> None:
    _first_cpus()[0] = malloc(_MASK_BYTES)
    _syscall(_SCHED_GETAFFINITY, 0, _MASK_BYTES, _first_cpus()[0], 0, 0, 0)


@export
def syscall(number: int, a: int, b: int, mask: int, d: int, e: int, f: int) -> int:
    """Sets no affinity, and reads the first one: Intel's aborts after a fork if it has changed."""
    if number == _SCHED_SETAFFINITY and mask:
        return 0
    result = _syscall(number, a, b, mask, d, e, f)
    if number == _SCHED_GETAFFINITY and result > 0:
        memcpy(mask, _first_cpus()[0], result)
    return result


@export
def shm_open(name: int) -> int:
    """A blank file without a name. The runtime opens one to note that it runs, after each fork
    too, and only a process that ends in order would remove it from /dev/shm.
    """
    file = _memfd_create(name, 0)
    _ftruncate(file, _NOTE_BYTES)
    return file
