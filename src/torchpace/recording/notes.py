"""The kinds of note, and what each one's `number` and `text` hold. These strings are stored."""

RANK = "rank"  # number: the rank; text: the world size
LOADER_WORKER = "loader worker"  # number: its loader, where that is known
WORKERS_FAILED = "workers failed"  # number: the loader; text: the exception's type
OPTIMIZER = "optimizer"  # number: weights; text: its class, and " fused" if it is
PARAMETER_TENSORS = "parameter tensors"  # number: how many an optimizer holds
SET_THREADS = "set threads"  # number: how many
STARTED_PROCESS = "started process"
STARTED_THREAD = "started thread"
OPENMP = "openmp"  # text: the runtime's file name
ANOMALY_ON = "anomaly on"
TRACEMALLOC_ON = "tracemalloc on"  # number: how many times slower allocating Python code ran
PROFILER_ON = "profiler on"
TRACED = "traced"  # our own profiler window closed; number: 1 if it saved a trace
COMPILE = "compile"
DENORMAL_PENALTY = "denormal penalty"  # number: how many times slower arithmetic on them ran
FINDS_UNUSED = "finds unused parameters"
ALL_REDUCE_WAITS = "all-reduce waits"  # text: microseconds of each, in order, space-separated
SHARED_MODEL = "shared model"
REBOUND = "rebound"  # number: shared parameters that are no longer shared
DREW_FROM = "drew from"  # text: a digest of the generator's state when the worker began
BLOCKED = "blocked"  # number: the call-tree node where it stands; text: "busy" if it uses CPU
UNBLOCKED = "unblocked"
HALTED = "halted"
FAULT = "fault"  # text: which part of the probe turned off, and why
ENDED = "ended"  # text: the type of the uncaught exception, if any
EXIT = "exit"  # in the launcher's file; number: the return code; text: "stopped" if we did
