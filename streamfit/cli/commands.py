"""The commands. Each is a thin layer over the Python interface."""

from __future__ import annotations

import os
import re
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import click

import streamfit
from streamfit.cli.parameters import Command, extra, options
from streamfit.errors import StreamfitError, UsageError, printable
from streamfit.options import (
    ModelOptions,
    OutputOptions,
    PredictOptions,
    ReadOptions,
    RunOptions,
    ScoreOptions,
    parse,
)

_json = extra("--json", "as_json", group="output", is_flag=True, help="Print JSON, a line a model.")
_model = click.argument("model", type=click.Path(readable=False))
_data = click.argument("data", nargs=-1, required=True, type=click.Path(readable=False))


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(streamfit.__version__, message="streamfit %(version)s")
def cli() -> None:
    """Regression on data larger than memory."""


cli.command_class = Command


@cli.command()
@_data
@options(ModelOptions, ReadOptions, RunOptions, OutputOptions)
@_json
def fit(data: tuple[str, ...], as_json: bool, **chosen: Any) -> None:
    """Fit a linear model.

    DATA is a Parquet, CSV or Arrow file, a folder, a glob, or - for CSV on standard input.

    \b
      streamfit fit sales.csv -y price
      streamfit fit sales/ -f 'log(price) ~ area + C(year)' --where 'area > 20'
      streamfit fit 'sales/*.parquet' -y price -x area -x age --save m.sfit
    """
    strays = [name for name in data[1:] if not re.search(r"[./*?]|^-$", name)]
    strays = [name for name in strays if not os.path.exists(name)]
    if strays and (chosen["x"] or chosen["y"]):
        flag = "x" if chosen["x"] else "y"
        repeated = " ".join(f"-{flag} {name}" for name in [*chosen[flag], *strays])
        raise UsageError(f"{strays[0]}: no such file. If it is a column, write {repeated}")
    _print_model(streamfit.fit(data, **chosen), as_json, chosen["quiet"])


@cli.command()
@_model
@options(OutputOptions)
@_json
def show(model: str, as_json: bool, **chosen: Any) -> None:
    """Print a saved model."""
    from streamfit.api.model import write_outputs

    loaded = streamfit.load(model)
    write_outputs(loaded, parse(OutputOptions, chosen))
    _print_model(loaded, as_json, quiet=True)


@cli.command()
@_model
@click.argument("data", nargs=-1, type=click.Path(readable=False))
@extra(
    "--at", group="input", multiple=True, metavar="COL=VALUE", help="One row, for DATA. Repeats."
)
@options(PredictOptions, ReadOptions, RunOptions)
@extra("--json", "as_json", group="output", is_flag=True, help="With --at, print JSON.")
def predict(
    model: str, data: tuple[str, ...], at: tuple[str, ...], as_json: bool, **chosen: Any
) -> None:
    """Predict each row of DATA, in order.

    \b
      streamfit predict m.sfit new.parquet -o out.parquet --keep id
      streamfit predict m.sfit --at area=93 --at age=15 --interval prediction
    """
    from streamfit.cli.row import described
    from streamfit.report import tables

    if bool(data) == bool(at):
        raise UsageError("Give the rows to predict either as DATA or with --at COL=VALUE.")
    if as_json and (data or chosen["output"]):
        raise UsageError("--json prints the one row of --at. For more, write a table with -o.")
    loaded = streamfit.load(model)
    rows = data or described(at, loaded._result.design, chosen["keep"] or ())
    if chosen["output"] is not None:
        loaded.predict(rows, **chosen)
    elif as_json:
        _print_json(tables.joined(loaded.predict_batches(rows, **chosen)).to_pylist())
    else:
        terminal = sys.stdout.isatty()
        batches = loaded.predict_batches(rows, **chosen | {"quiet": chosen["quiet"] or terminal})
        tables.write_csv(sys.stdout.buffer, batches)


@cli.command()
@_model
@_data
@options(ScoreOptions, ReadOptions, RunOptions)
@_json
def score(model: str, data: tuple[str, ...], as_json: bool, **chosen: Any) -> None:
    """Measure a saved model on DATA: n, RMSE, MAE and R²."""
    from streamfit.report.summary import scores

    found = streamfit.load(model).score(data, **chosen)
    records = found if isinstance(found, list) else [found]
    if as_json:
        _print_json(records)
    else:
        click.echo(scores(records))


@cli.command()
@_data
@options(ReadOptions)
@_json
def inspect(data: tuple[str, ...], as_json: bool, **chosen: Any) -> None:
    """Show how DATA is understood: dialect, columns and first rows."""
    from streamfit.report.summary import inspection

    found = streamfit.inspect(data, **chosen)
    if as_json:
        _print_json([found])
    else:
        click.echo(inspection(found))


def _print_model(model: streamfit.Model, as_json: bool, quiet: bool) -> None:
    if not as_json:
        click.echo(model.summary())
        return
    for note in [] if quiet else model.notes[:20]:
        _note(note)
    _print_json(part.to_dict() for part in model)


def _note(text: str) -> None:
    click.echo(f"note: {printable(text)}", err=True)


def _print_json(records: Iterable[Any]) -> None:
    import json

    for record in records:
        click.echo(json.dumps(record, allow_nan=False))


def main(arguments: Sequence[str]) -> int:
    """Run a command line, and give its exit status."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _note(str(message))
            cli.main(arguments, "streamfit", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except StreamfitError as error:
        click.echo(f"error: {printable(str(error))}", err=True)
        return error.exit_status
    except MemoryError:
        click.echo("error: out of memory. Lower --threads or --memory.", err=True)
        return 1
    except SystemExit as stop:  # click's shell completion, and its answer to a closed pipe
        return int(stop.code or 0)
    return 0
