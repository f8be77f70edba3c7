"""The empty files through which the launcher and a job's processes agree on a stop."""

STOP = "stop"  # from the launcher: halt at the next step boundary
HALTED = ".halted"  # after a pid: it has halted
STEPPING = ".stepping"  # after a pid: it makes steps, and will halt
SAVING = ".saving"  # after a pid: one of its threads is writing a checkpoint
