"""The entry point. Each command is a function that returns the exit status.

A command imports the library inside its body, so that `--help` and usage errors load none of it.
"""

import gc
import sys
from typing import Annotated, NoReturn

import typer

from refinterp import __version__, progress
from refinterp.cli import check, compare, conform, console, convert, golden, precision, run, targets, verify
from refinterp.errors import BadInput
from refinterp.sweep.interrupts import Interrupts
from refinterp.sweep.tasks import describe_error, is_bad_input

BAD_INPUT, INCOMPLETE, INTERRUPTED = 2, 3, 130

app = typer.Typer(add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})
app.command()(check.check)
app.command()(compare.compare)
app.command()(precision.precision)
app.command()(run.run)
app.command()(golden.golden)
app.command()(verify.verify)
app.command()(convert.convert)
app.command()(conform.conform)
app.command()(targets.targets)


@app.callback(
    invoke_without_command=True,
    epilog="Exit status: 0 everything was judged and passed; 1 a fault was found; 2 bad usage or input; "
    "3 no fault, but something could not be run or judged.",
)
def refinterp(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    """Says which framework is wrong, at which operator, and whether it is a bug or rounding."""
    if version:
        console.show(f"refinterp {__version__}")
        raise typer.Exit
    if not context.invoked_subcommand:
        typer.echo(context.get_help(), err=True)
        raise typer.Exit(BAD_INPUT)


def main() -> NoReturn:
    gc.set_threshold(20_000)  # the default of 700 spends a tenth of a short command on objects that imports made
    interrupts = Interrupts()
    console.prepare()
    with progress.listening(console.Progress()):
        try:
            status = _dispatch(sys.argv[1:])
        except BaseException as error:
            interrupts.ignore()
            status = _fail(KeyboardInterrupt() if interrupts.received else error)
    interrupts.ignore()
    gc.freeze()  # spares the exit a collection over every imported module
    sys.exit(status)


def _dispatch(arguments: list[str]) -> int:
    """Typer's own `main` is bypassed: it ends some errors with status 1, which here means a fault."""
    command = typer.main.get_command(app)
    try:
        with command.make_context("refinterp", arguments) as context:
            return command.invoke(context)
    except typer.Exit as done:
        return done.exit_code
    except typer.TyperException as error:
        usage = getattr(error, "ctx", None)
        raise BadInput(
            f"{error.format_message().rstrip('.')} (see `{usage.command_path if usage else 'refinterp'} --help`)"
        ) from None


def _fail(error: BaseException) -> int:
    if isinstance(error, KeyboardInterrupt):
        console.tell("refinterp: interrupted")
        return INTERRUPTED
    console.tell(f"refinterp: {describe_error(error)}")
    return BAD_INPUT if is_bad_input(error) else INCOMPLETE
