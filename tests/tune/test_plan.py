import dataclasses

import msgspec
import pytest

from tests.tune.simulation import SimulatedRunner, change, tuned
from torchpace.report.tuning_plan import plan_text, save
from torchpace.runner.command import parse_command
from torchpace.tune.plan import BadPlan, Measured, differences, measured_on, read_plan


@pytest.fixture
def file(tmp_path):
    return tmp_path / "torchpace.toml"


def test_a_written_plan_reads_back_whatever_names_it_holds(file):
    settings = {"threads": {"count": 2}, "compile": {}, "off": ["placement"]}
    changes = [dataclasses.replace(change(name), setting=each) for name, each in settings.items()]
    tuning = tuned(SimulatedRunner(lambda plan: 2 ** len(plan)), changes, ["compile"])
    tuning.kept[0].title = "two\n[precision]\ndtype = 'fp16'"
    save(file, plan_text(tuning, Measured('trä"in\\😀\n.py', machine="a")))
    plan = read_plan(file)
    assert plan.changes == settings
    assert plan.measured.script == 'trä"in\\😀?.py'


def test_an_earlier_plan_is_never_lost(file):
    assert [save(file, text) for text in "abb"] == [None, file.with_name("torchpace.1.toml"), None]
    assert save(file, "c").read_text() == "b"
    assert file.with_name("torchpace.1.toml").read_text() == "a"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_plan_saved_on_windows_reads_the_same(file, encoding):
    file.write_bytes("format = 1\r\n[threads]\r\ncount = 3\r\n".encode(encoding))
    assert read_plan(file).changes == {"threads": {"count": 3}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format = 1\n[batch_size]\nto = 2", "Did you mean batch-size?"),
        ("format = 1\n[workers]\ncuont = 2", r"'cuont' in \[workers\]. Did you mean count?"),
        ("format = 1\n[compile]\nbackend = 'os.system'", "It takes no keys"),
        ("format = 1\n[precision]\ndtype = 'bfloat16'", "takes bf16, fp16, tf32"),
        ("format = 1\n[threads]\ncount = 0", r">= 1 - at `threads.count`"),
        ("format = 1\nthreads = 2", "threads"),
        ("format = 1\noff = ['placment']", "Did you mean placement?"),
        ("format = 2\n[future]", "plan format 2"),
        ("", "format"),
        ("import os", "not valid TOML"),
    ],
)
def test_a_bad_plan_is_refused_with_its_cause(file, text, message):
    file.write_text(text)
    with pytest.raises(BadPlan, match=message):
        read_plan(file)


def test_differences_in_script_arguments_and_machine_are_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("train.py", "other.py"):
        (tmp_path / name).write_text("pass\n")
    measure = lambda *words: measured_on(parse_command(list(words)))  # noqa: E731
    then = measure("train.py", "--token", "secret")
    assert "secret" not in repr(then)
    assert differences(then, measure("./train.py", "--token", "secret")) == []
    assert differences(then, measure("other.py")) == ["it was measured on train.py, not other.py"]
    (tmp_path / "train.py").write_text("print()\n")
    found = differences(msgspec.structs.replace(then, machine="Z80"), measure("train.py"))
    assert ["edited" in found[0], "arguments" in found[1], "Z80" in found[2]] == [True] * 3
