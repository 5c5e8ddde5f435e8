"""The command line. Commands import what they need when they run, so that it starts quickly."""

import os
import signal
import sys
import threading
from typing import Any

import typer
from typer.core import TyperGroup

from riskfit.toolchain import ToolchainError
from riskfit_client import RiskfitError
from service.cli import connection, database, fit, keys, programs, serve
from service.cli.terminal import say
from service.stack import StackError

FAILED, BAD_INPUT = 1, 2


def repeat_lost_interrupt(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops an interrupt that lands in a finaliser, and the command would then never stop."""
    if lost.exc_type is KeyboardInterrupt:
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
    else:
        sys.__unraisablehook__(lost)


class Commands(TyperGroup):
    """Ends a command that fails with a message and an exit code, in place of a traceback."""

    def invoke(self, ctx: Any) -> Any:
        # A service manager's stop, or a closed terminal, cleans up as Ctrl-C does. `nohup` is respected.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            signal.signal(signal.SIGHUP, signal.default_int_handler)
        sys.unraisablehook = repeat_lost_interrupt
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Typer ends quietly when the output is piped to `head`.
        except RiskfitError as error:
            say(f"Error: {error.detail}")
            for part in error.errors:
                if part["detail"] not in error.detail:
                    say(f"  {part['pointer']}: {part['detail']}")
            raise typer.Exit(BAD_INPUT if error.status in (413, 422) else FAILED) from error
        except (StackError, ToolchainError, OSError) as error:
            say(f"Error: {error}")
            raise typer.Exit(FAILED) from error


app = typer.Typer(
    name="riskfit",
    help="Bayesian models of accident, safety and outcome data.",
    cls=Commands,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(serve.serve)
app.command()(fit.fit)
app.command()(programs.run)
app.command()(fit.example)
app.command()(connection.console)
app.command()(serve.setup)
app.command()(serve.api)
app.command()(serve.worker)
app.command()(database.migrate)
app.command()(database.backup)
app.command()(database.restore)
app.add_typer(keys.app, name="keys")
app.add_typer(programs.app, name="programs")
