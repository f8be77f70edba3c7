"""Our options come before the script; everything after it is the script's."""

import click

from torchpace.runner.command import Command, parse_command


class TakesJob(click.Command):
    """Splits the words itself, because the parser would swallow `--` and reject `-m`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with_value = {
            name
            for option in self.params
            if not getattr(option, "is_flag", False)
            for name in option.opts
        }
        at = 0
        while at < len(args) and args[at].startswith("-") and args[at] not in ("-m", "--"):
            at += 2 if args[at] in with_value else 1
        ctx.meta["job"] = args[at:]
        return super().parse_args(ctx, args[:at])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["[OPTIONS]", "(SCRIPT ARGS | -m MODULE ARGS | -- ANY COMMAND)"]


def job_command() -> Command:
    return parse_command(click.get_current_context().meta["job"])
