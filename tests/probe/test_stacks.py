import gc
import sys
import threading

from torchpace.probe.stacks import all_stacks


def test_no_collection_runs_while_another_threads_frames_are_read():
    done, thresholds, before = threading.Event(), [], gc.get_threshold()

    def waiting():
        done.wait()

    def wanted(thread, _frame):
        thresholds.append(gc.get_threshold()[0])
        return thread == other.ident

    other = threading.Thread(target=waiting)
    other.start()
    try:
        assert list(all_stacks(wanted)) == [other.ident]
    finally:
        done.set()
    assert set(thresholds) == {0 if sys.version_info[:2] == (3, 11) else before[0]}
    assert gc.get_threshold() == before
