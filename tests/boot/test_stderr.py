import subprocess
import sys

import pytest

SCRIPT = """
from torchpace.boot.stderr import say
with open("data", "w") as data:
    say("ours")
print("theirs")
"""


@pytest.mark.skipif("sys.platform != 'linux'")
@pytest.mark.parametrize(("redirect", "said"), [("", "ours\n"), ("2>&-", ""), ("2>/dev/full", "")])
def test_our_words_go_to_stderr_or_nowhere(tmp_path, redirect, said):
    command = ["sh", "-c", f'exec "$0" -c "$1" {redirect}', sys.executable, SCRIPT]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "theirs\n", said)
    assert (tmp_path / "data").read_text() == ""
