import copy
import functools
import io
import pickle
import subprocess
import sys
import warnings

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn, optim

from tests.speedups.operators import SPECIAL, THREADS, assert_as_accurate, threads, values
from torchpace.ops.loader import load_kernels

SHAPES = [(), (0,), (7,), (3, 4, 5, 5), (130, 9), (33_001,)]
KINDS = [optim.SGD, optim.Adam, optim.AdamW, optim.Adadelta, optim.RMSprop, optim.Adagrad]
EITHER = st.booleans()


def makers(kind, **options):
    shared = {"weight_decay": st.sampled_from([0, 0.1]), "maximize": EITHER, "lr": st.just(0.1)}
    return st.builds(functools.partial, st.just(kind), **shared, **options)


BETAS = st.sampled_from([(0.9, 0.999), (0.0, 0.9), (0.5, 0.99)])
MAKERS = st.one_of(
    makers(optim.SGD, momentum=st.sampled_from([0, 0.9]), dampening=st.sampled_from([0, 0.3])),
    makers(optim.SGD, momentum=st.just(0.9), nesterov=st.just(True)),
    makers(optim.Adam, amsgrad=EITHER, betas=BETAS),
    makers(optim.AdamW, amsgrad=EITHER, betas=BETAS),
    makers(optim.Adadelta),
    makers(optim.RMSprop, centered=EITHER, momentum=st.sampled_from([0, 0.9])),
    makers(optim.Adagrad, lr_decay=st.sampled_from([0, 0.1])),
)


def new_optimizer(make, dtype=torch.float32, device="cpu"):
    parameters = [nn.Parameter(values(*shape).to(device, dtype)) for shape in SHAPES]
    parameters[3].data = parameters[3].data.to(memory_format=torch.channels_last)
    return make(parameters)


def stepped(optimizer, steps=range(5), special=None):
    for step in steps:
        for number, parameter in enumerate(optimizer.param_groups[0]["params"]):
            gradient = values(
                *parameter.shape, seed=step + 1, special=special if step == 3 else None
            )
            missing = number == 2 and step in (0, 2)  # so that step counts differ
            parameter.grad = None if missing else torch.empty_like(parameter).copy_(gradient)
        optimizer.step()
    return optimizer


def tensors_of(optimizer):
    parameters = [each for group in optimizer.param_groups for each in group["params"]]
    state = [value for each in parameters for value in optimizer.state[each].values()]
    return [t.detach() for t in (*parameters, *(each.grad for each in parameters), *state)]


def assert_equal(ours, stock):
    torch.testing.assert_close(ours, stock, rtol=0, atol=0, equal_nan=True)


@settings(max_examples=80)
@given(MAKERS, SPECIAL, THREADS)
def test_steps_are_as_accurate_and_leave_no_trace(sped_up, make, special, count):
    def result(dtype=torch.float32):
        return stepped(new_optimizer(make, dtype), special=special)

    with threads(count), sped_up("fused-optimizers") as log:
        ours, doubles = result(), result(torch.float64)
        pickled = pickle.dumps(ours)
    assert [entry.outcome for entry in log.entries] == ["applied"]
    stock, exact = result(), result(torch.float64)
    assert_as_accurate(*map(tensors_of, (ours, stock, exact)))
    torch.testing.assert_close(
        *map(tensors_of, (doubles, exact)), rtol=1e-10, atol=1e-12, equal_nan=True
    )
    assert ours.state_dict()["param_groups"] == stock.state_dict()["param_groups"]
    assert b"torchpace" not in pickled


@settings(max_examples=20)
@given(MAKERS, THREADS)
def test_a_checkpoint_resumes_bit_for_bit_on_any_threads(sped_up, make, count):
    with sped_up("fused-optimizers"):
        whole = stepped(new_optimizer(make))
        first, file = stepped(new_optimizer(make), range(2)), io.BytesIO()
        torch.save([first.param_groups[0]["params"], first.state_dict()], file)
        parameters, state = torch.load(io.BytesIO(file.getvalue()))
        resumed = make(parameters)
        resumed.load_state_dict(state)
        with threads(count):
            assert_equal(tensors_of(stepped(resumed, range(2, 5))), tensors_of(whole))


@pytest.fixture(scope="module")
def optim_db():
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_optimizers import optim_db

    return {info.optim_cls: info for info in optim_db}


@pytest.mark.parametrize("kind", KINDS)
def test_torchs_own_samples(sped_up, optim_db, kind):
    def result(options):
        return tensors_of(stepped(new_optimizer(functools.partial(kind, **copy.deepcopy(options)))))

    samples = [each.kwargs for each in optim_db[kind].optim_inputs_func(device="cpu")]
    with sped_up("fused-optimizers") as log:
        ours = list(map(result, samples))
    assert log.details("applied")
    torch.testing.assert_close(ours, list(map(result, samples)), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_torchs_own_errors(sped_up, optim_db, kind):
    for case in optim_db[kind].optim_error_inputs_func(device="cpu", dtype=torch.float32):
        sample = case.optimizer_error_input
        with sped_up("fused-optimizers"), warnings.catch_warnings():
            warnings.simplefilter("error")
            with pytest.raises(case.error_type, match=case.error_regex):
                kind(sample.params, **sample.kwargs).step()


@pytest.mark.cuda
@pytest.mark.parametrize("make", [optim.AdamW, functools.partial(optim.SGD, momentum=0.9)])
def test_state_stays_where_stock_keeps_it_on_cuda(sped_up, make):
    with sped_up("fused-optimizers") as log:
        ours = tensors_of(stepped(new_optimizer(make, device="cuda")))
    assert log.details("applied")
    torch.testing.assert_close(ours, tensors_of(stepped(new_optimizer(make, device="cuda"))))


@pytest.mark.parametrize(
    "make", [optim.Adam, optim.AdamW, functools.partial(optim.SGD, momentum=0.9, nesterov=True)]
)
def test_the_path_for_cuda_is_right_on_the_cpu(sped_up, monkeypatch, make):
    stock = tensors_of(stepped(new_optimizer(make)))
    monkeypatch.setattr(nn.Parameter, "is_cuda", True, raising=False)
    with sped_up("fused-optimizers") as log:
        torch.testing.assert_close(tensors_of(stepped(new_optimizer(make))), stock)
        stepped(make(sharing_memory("overlapping")))
    assert log.details("applied")
    assert log.details("fell back") == ["parameters that share memory"]


@pytest.mark.parametrize(
    "options",
    [
        {"fused": False},
        {"fused": True},
        {"foreach": False},
        {"foreach": True},
        {"lr": torch.tensor(0.1)},
    ],
)
def test_the_users_choices_hold(sped_up, options):
    make = functools.partial(optim.Adam, **options)
    with sped_up("fused-optimizers") as log:
        ours = tensors_of(stepped(new_optimizer(make)))
    assert not log.details("applied")
    assert_equal(ours, tensors_of(stepped(new_optimizer(make))))


def sharing_memory(how):
    flat = values(12)
    first, second = (
        nn.Parameter(flat[:6]),
        nn.Parameter(flat[5 if how == "overlapping" else 6 :][:6]),
    )
    first.grad = values(6, seed=1)
    second.grad = {"one gradient": first.grad, "own gradient": first.data}.get(how, values(6))
    return [first, first if how == "listed twice" else second]


@pytest.mark.filterwarnings("ignore:optimizer contains a parameter group with duplicate")
@pytest.mark.parametrize(
    "how", ["listed twice", "overlapping", "one gradient", "own gradient", "adjacent"]
)
@pytest.mark.parametrize("kind", KINDS)
def test_tensors_that_share_memory_take_the_stock_step(sped_up, kind, how):
    def result():
        optimizer = kind(sharing_memory(how), lr=0.1)
        optimizer.step()
        return tensors_of(optimizer)

    with sped_up("fused-optimizers") as log:
        ours = result()
    assert bool(log.details("applied")) == (how == "adjacent")
    (torch.testing.assert_close if how == "adjacent" else assert_equal)(ours, result())


@pytest.mark.parametrize(
    ("weight", "gradient"),
    [
        (values(4, 4), values(4, 4, seed=1).T),
        (values(4, 4), values(4, 4, seed=1).to_sparse()),
        (values(4, 8)[:, ::2], values(4, 8, seed=1)[:, ::2]),
        (values(4), values(1).expand(4)),
        (values(4), torch._neg_view(values(4))),
        (values(4), torch._efficientzerotensor(4)),
        (values(4), values(4).as_subclass(type("Marked", (torch.Tensor,), {}))),
        (values(4).bfloat16(), values(4).bfloat16()),
        (values(4).cfloat(), values(4).cfloat()),
    ],
)
def test_odd_tensors_take_the_stock_step(sped_up, weight, gradient):
    def result():
        parameter = nn.Parameter(
            torch.empty_strided(weight.shape, weight.stride(), dtype=weight.dtype)
        )
        parameter.data.copy_(weight)
        parameter.grad = gradient
        optimizer = (optim.SGD if gradient.is_sparse else optim.Adam)([parameter])
        optimizer.step()
        optimizer.step()
        return parameter

    with sped_up("fused-optimizers") as log:
        ours = result()
    assert [entry.outcome for entry in log.entries] == ["fell back"]
    assert torch.equal(ours, result())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state: state.update(exp_avg=torch.zeros(5)), "must match"),
        (lambda state: state.update(step=3), "must contain a list of singleton tensors"),
        (lambda state: state.update(step=torch.tensor(-1.0)), "division by zero"),
        (torch.inference_mode()(lambda state: state.update(exp_avg=torch.zeros(3))), "inference"),
    ],
)
def test_spoilt_state_raises_stocks_error(sped_up, spoil, message):
    optimizer = stepped(optim.Adam([weight := nn.Parameter(values(3))]))
    spoil(optimizer.state[weight])
    with sped_up("fused-optimizers"), pytest.raises(Exception, match=message):
        optimizer.step()


def test_hooks_closures_schedulers_and_scalers_act_as_in_stock(sped_up):
    def result():
        weight, seen = nn.Parameter(values(9)), []
        optimizer = optim.AdamW([weight], lr=0.1)
        optimizer.register_step_pre_hook(lambda *_: seen.append(weight.detach().clone()))
        optimizer.register_step_post_hook(lambda *_: seen.append(weight.detach().clone()))
        schedule = optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=9)
        scaler = torch.amp.GradScaler("cpu")
        for factor in (1, float("inf"), 1):
            optimizer.zero_grad()
            scaler.scale(weight.square().sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
            schedule.step()
        return [*seen, optimizer.step(lambda: weight.sum().backward() or 7), weight]

    with sped_up("fused-optimizers") as log:
        ours = result()
    assert log.details("applied")
    torch.testing.assert_close(ours, result())


def test_a_stale_graph_still_raises(sped_up):
    weight = nn.Parameter(values(3))
    loss = (weight * weight).sum()
    loss.backward(retain_graph=True)
    with sped_up("fused-optimizers"):
        optim.Adam([weight]).step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(("size", "wakes_threads"), [(32_768, False), (32_769, True)])
def test_threads_wake_only_where_stocks_would(sped_up, size, wakes_threads):
    with threads(2), sped_up("fused-optimizers"):
        used = load_kernels("torchpace.ops.optimizers").variables["used_threads"]
        before, used.value = used.value, 0
        stepped(optim.Adam([nn.Parameter(values(size)) for _ in range(4)]))
        assert used.value == wakes_threads
        used.value |= before


FORK_AFTER_A_STEP = """
import multiprocessing, torch, torchpace
log = torchpace.accelerate(off=["lasting-threads", "lazy-dynamo"])
torch.set_num_threads(2)
model = torch.nn.Linear(8, 8)
model(torch.ones(8)).sum().backward()
torch.optim.Adam(model.parameters()).step()
evaluate = lambda: model(torch.ones(100_000, 8)).relu()
child = multiprocessing.get_context("fork").Process(target=evaluate)
child.start()
child.join(60)
print(child.exitcode, "fused-optimizers" in str(log))
child.kill()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_child_forked_after_a_small_step_can_use_threads():
    done = subprocess.run([sys.executable, "-c", FORK_AFTER_A_STEP], capture_output=True, text=True)
    assert done.stdout == "0 True\n", done.stderr
