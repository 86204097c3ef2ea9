"""The commands. Each imports what is slow only once it runs, so that `--help` is quick."""

import typer

from skelter.cli.bench import bench
from skelter.cli.calibrate import calibrate
from skelter.cli.serve import serve

app = typer.Typer(
    help="Answers from open-weight language models, sooner.",
    rich_markup_mode=None,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (serve, bench, calibrate):
    app.command()(command)
