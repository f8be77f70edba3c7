"""What `run` does once its options are read. Every import here delays the script's start."""

import sys
import tempfile
from pathlib import Path
from typing import NoReturn

from torchpace.boot.settings import Settings
from torchpace.cli.stderr import say
from torchpace.runner.command import Command
from torchpace.runner.environment import speedup_environment
from torchpace.runner.launch import NOTHING_ATTACHED, launch
from torchpace.runner.lifeline import swept_if_we_die
from torchpace.runner.signals import exit_as
from torchpace.speedups.engine.log import read_entries, summarize


def run_job(command: Command, settings: Settings) -> NoReturn:
    with (
        tempfile.TemporaryDirectory(prefix="torchpace-", ignore_cleanup_errors=True) as folder,
        swept_if_we_die("", folder),
    ):
        settings = settings._replace(folder=folder)
        returncode = launch(command, settings, speedup_environment(settings))
        if Path(folder, "attached").exists():
            print(summarize(read_entries(Path(folder))), file=sys.stderr)
        else:
            say(NOTHING_ATTACHED)
    exit_as(returncode)
