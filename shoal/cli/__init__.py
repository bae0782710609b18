"""The command line. Commands import what they need when they run, so that --help is instant."""

import pkgutil
import signal
import sys
from importlib import import_module
from typing import NoReturn

import click

from shoal.cli import commands

INTERRUPTED = 130


@click.group(
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Start with `shoal init DIR`, then `shoal run` or `shoal serve`.",
)
@click.version_option(package_name="shoal")
def shoal() -> None:
    """Run a team of AI agents as a durable cluster on Ray."""


for found in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}."):
    defined = [
        it for it in vars(import_module(found.name)).values() if isinstance(it, click.Command)
    ]
    nested = [
        it for group in defined if isinstance(group, click.Group) for it in group.commands.values()
    ]
    for command in defined:
        if command not in nested:
            shoal.add_command(command)


def main() -> None:
    from shoal.actors.spec.failure import ShoalError

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        shoal.main(standalone_mode=False)
    except ShoalError as error:
        _fail(str(error))
    except OSError as error:
        if error.filename is None:
            raise
        _fail(f"{error.filename}: {error.strerror}.")
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(INTERRUPTED)


def _fail(message: str) -> NoReturn:
    from shoal.cli.output import say

    say(f"Error: {message}")
    sys.exit(1)
