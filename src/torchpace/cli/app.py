"""The verbs of the `torchpace` command."""

import importlib

import click

_VERBS = ("why", "run", "tune", "view", "diff", "demo")


class _Verbs(click.Group):
    """A verb pays only for its own imports."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _VERBS:
            return None
        return getattr(importlib.import_module(f"torchpace.cli.{cmd_name}"), cmd_name)


@click.group(cls=_Verbs, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="torchpace")
def app() -> None:
    """Find out why a PyTorch training script is slow, and make it fast, without editing it."""
