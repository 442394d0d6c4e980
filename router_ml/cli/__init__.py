"""The `router-ml` command. Each sub-command lives in the module of its name and loads on demand."""

import sys
from importlib import import_module

import typer

from router_ml.errors import RouterError

# A module exports either a function `command` or a Typer `app` of further sub-commands.
COMMANDS = (
    "data",
    "train",
    "eval",
    "calibrate",
    "add-model",
    "route",
    "init",
    "check",
    "collect",
    "judge",
    "serve",
    "monitor",
    "gate",
)


def build_app(names: tuple[str, ...] = COMMANDS) -> typer.Typer:
    """The Typer application with the named sub-commands."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(help="Train, evaluate and serve a router that decides which LLM answers each request.")(
        lambda: None
    )
    for name in names:
        module = import_module(f"{__name__}.{name.replace('-', '_')}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            app.command(name)(module.command)
    return app


def main() -> None:
    """Run the command line, printing expected errors without a traceback."""
    asked = tuple(name for name in sys.argv[1:2] if name in COMMANDS)
    try:
        build_app(asked or COMMANDS)(prog_name="router-ml")
    except (RouterError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
