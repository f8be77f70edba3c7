import functools
import itertools
import os
import pickle
import traceback

import pytest

from torchpace.boot.patching import Order, Patcher


class Base:
    def double(self, number):
        return 2 * number

    @classmethod
    def name(cls):
        return cls.__name__


class Derived(Base):
    pass


@pytest.fixture
def faults():
    return []


@pytest.fixture
def patcher(faults):
    made = Patcher(Order.FAST_PATH, faults.append)
    with made.undo:
        yield made


def test_hooks_see_the_call_and_leave_its_result(patcher):
    seen = []
    patcher.before(Base, "double", lambda self, number: seen.append(number))
    patcher.after(Base, "double", lambda result, self, number: seen.append((result, number)))
    assert (Base().double(number=3), seen) == (6, [3, (6, 3)])


@pytest.mark.parametrize(
    "orders", [*itertools.permutations([Order.WATCH, Order.PLAN, Order.RUNTIME])]
)
def test_patches_run_in_their_declared_order_and_come_out_in_any(orders):
    stock, seen = Base.double, []
    patchers = [Patcher(order, pytest.fail) for order in orders]
    for patcher in patchers:
        patcher.before(Base, "double", lambda *_, order=patcher.order: seen.append(order))
    for removed, patcher in enumerate(patchers):
        seen.clear()
        Base().double(1)
        assert seen == sorted(orders[removed:])
        patcher.undo.close()
    assert Base.double is stock


def test_a_faulty_hook_turns_off_alone(patcher, faults):
    seen = []
    patcher.before(Base, "double", lambda *_: seen.append("ran"))
    patcher.before(Base, "double", lambda *_: {}["ours"])
    assert [Base().double(1), Base().double(2)] == [2, 4]
    assert seen == ["ran", "ran"] and len(faults) == 1 and "KeyError" in faults[0]


def test_a_patch_of_the_users_over_ours_outlives_the_undo(patcher, monkeypatch):
    monkeypatch.setattr(Base, "double", Base.double)
    patcher.around(Base, "double", lambda stock, *args: stock(*args) + 1)
    ours = Base.double
    Base.double = functools.wraps(ours)(lambda *args: -ours(*args))
    assert Base().double(1) == -3
    patcher.undo.close()
    assert Base().double(1) == -2


def test_a_wrapper_that_was_kept_does_not_meet_later_patches(patcher):
    patcher.before(Base, "double", lambda *_: None)
    kept = Base.double
    patcher.around(Base, "double", lambda _stock, self, number: kept(self, number + 1))
    assert Base().double(1) == 4


def test_inherited_methods_are_patched_for_the_subclass_alone(patcher):
    patcher.around(Derived, "double", lambda *_: "ours")
    patcher.around(Derived, "name", lambda stock: stock().lower())
    assert (Derived().double(1), Base().double(1), Derived().name()) == ("ours", 2, "derived")
    patcher.undo.close()
    assert not {"double", "name"} & set(vars(Derived))


def test_wrappers_pickle_as_the_name_that_they_stand_under(patcher):
    patcher.before(os, "getcwd", lambda: None)
    saved = pickle.dumps(os.getcwd)
    assert pickle.loads(saved) is os.getcwd and b"torchpace" not in saved


@pytest.mark.skipif("sys.version_info < (3, 11)")
def test_the_users_traceback_has_no_frame_of_ours(patcher):
    patcher.before(Base, "double", lambda *_: None)
    with pytest.raises(TypeError) as raised:
        Base().double(None)
    assert {frame.filename for frame in traceback.extract_tb(raised.tb)} == {__file__}


@pytest.mark.skipif("not hasattr(os, 'fork')")
def test_exit_hooks_run_in_forked_children_and_without_torch(python, script):
    name = script("""
        import multiprocessing, sys
        from torchpace.boot.patching import Order, Patcher
        Patcher(Order.WATCH, print).at_exit(lambda: print("torch" in sys.modules, flush=True))
        child = multiprocessing.get_context("fork").Process()
        child.start(), child.join()
    """)
    assert python(name).stdout.split() == ["False", "False"]
