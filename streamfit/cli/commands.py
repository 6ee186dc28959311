"""The commands. Each is a thin layer over the Python interface."""

from __future__ import annotations

import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import click

import streamfit
from streamfit.cli.parameters import Command, extra, options
from streamfit.errors import StreamfitError, UsageError, printable
from streamfit.options import (
    SUMMING,
    TERMS,
    ModelOptions,
    OutputOptions,
    PredictOptions,
    ReadOptions,
    ReuseOptions,
    RunOptions,
    ScoreOptions,
    UpdateOptions,
    parse,
)

_json = extra(
    "--json", "as_json", group="output", is_flag=True, help="Print JSON, an object a line."
)
_model = click.argument("model", type=click.Path(readable=False))
_data = click.argument("data", nargs=-1, required=True, type=click.Path(readable=False))


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(streamfit.__version__, message="streamfit %(version)s")
def cli() -> None:
    """Regression on data larger than memory.

    \b
      streamfit fit sales.parquet -y price --save m.sfit
      streamfit predict m.sfit new.parquet -o predicted.parquet
    """


cli.command_class = Command


@cli.command()
@_data
@options(ModelOptions, ReadOptions, RunOptions, OutputOptions)
@_json
def fit(data: tuple[str, ...], as_json: bool, **chosen: Any) -> None:
    """Fit a regression.

    DATA is a Parquet, CSV or Arrow file, a folder, a glob, a URI, or - for CSV on stdin.

    \b
      streamfit fit sales.csv -y price
      streamfit fit sales/ -f 'log(price) ~ area + C(year)' --where 'area > 20'
      streamfit fit 'sales/*.parquet' -y price -x area -x age --save m.sfit
      streamfit fit panel/ -f 'y ~ x + [p ~ cost] | firm + year' --cluster firm
      streamfit fit sales/ -y price -x area --by store -o stores.csv
      streamfit fit clicks/ -y clicked --family binomial
      streamfit fit wide/ -y price --penalty lasso --standardize --path path.csv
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
@extra("--sources", group="output", is_flag=True, help="List the files whose rows are in it.")
@options(OutputOptions)
@_json
def show(model: str, sources: bool, as_json: bool, **chosen: Any) -> None:
    """Print a saved model.

    \b
      streamfit show m.sfit -o coefficients.csv
    """
    from streamfit.api import outputs
    from streamfit.report import summary

    loaded, written = streamfit.load(model), parse(OutputOptions, chosen)
    outputs.check(written, loaded._inputs())
    outputs.write(loaded, written)
    if sources:
        _print(loaded.sources, as_json, summary.sources)
    else:
        _print_model(loaded, as_json, quiet=True)


@cli.command()
@click.argument(
    "models", metavar="MODEL...", nargs=-1, required=True, type=click.Path(readable=False)
)
@options(ModelOptions, ReuseOptions, RunOptions, OutputOptions, without=SUMMING + TERMS)
@_json
def merge(models: tuple[str, ...], as_json: bool, **chosen: Any) -> None:
    """Combine models that were fitted on separate shards. Reads no data.

    Options that are not given stay as in the first model.

    \b
      streamfit merge monday.sfit tuesday.sfit --save week.sfit
    """
    _print_model(streamfit.merge(models, **chosen), as_json, chosen["quiet"])


@cli.command()
@_model
@click.argument("data", nargs=-1, type=click.Path(readable=False))
@options(
    UpdateOptions, ReadOptions, ModelOptions, RunOptions, OutputOptions, without=SUMMING + TERMS
)
@_json
def update(model: str, data: tuple[str, ...], as_json: bool, **chosen: Any) -> None:
    """Take new files into a saved model, or old ones out.

    Files that are already in are skipped, so the command is safe to repeat. Options that are not
    given stay as in the model.

    \b
      streamfit update m.sfit sales/ --save m.sfit
      streamfit update m.sfit 2024.csv --remove 2019.csv --save m.sfit
    """
    updated = streamfit.load(model).update(data or None, **chosen)
    if chosen["save"] is None and not chosen["quiet"]:
        _note(f"{model} is unchanged. To keep the result, pass --save.")
    _print_model(updated, as_json, chosen["quiet"])


@cli.command()
@_model
@options(ModelOptions, ReuseOptions, RunOptions, OutputOptions, without=SUMMING)
@_json
def refit(model: str, as_json: bool, **chosen: Any) -> None:
    """Solve a saved model's sums for other terms. Reads no data.

    Options that are not given stay as in the model.

    \b
      streamfit refit m.sfit -x area
      streamfit refit m.sfit -f 'area ~ price + district'
    """
    _print_model(streamfit.load(model).refit(**chosen), as_json, chosen["quiet"])


@cli.command()
@click.argument("job", type=click.Path(readable=False))
@extra("--check", group="running", is_flag=True, help="Only check it against the data's columns.")
@options(RunOptions)
@_json
def run(job: str, check: bool, as_json: bool, **chosen: Any) -> None:
    """Run the steps of a TOML job file. Options given here replace the file's.

    \b
      streamfit run nightly.toml --check
      streamfit run nightly.toml --scheduler tcp://head:8786 --json
    """
    from streamfit.api.jobs import Job
    from streamfit.report.summary import scores

    steps = Job(job, chosen)
    if check:
        click.echo(f"{printable(job)}: {steps.check(thorough=True)} checked.")
        return
    for number, (_, outcome) in enumerate(item for item in steps.run() if item[1] is not None):
        click.echo("\n\n" * bool(number and not as_json), nl=False)
        if isinstance(outcome, streamfit.Model):
            _print_model(outcome, as_json, steps.options.quiet)
        else:
            _print(outcome if isinstance(outcome, list) else [outcome], as_json, scores)


@cli.command()
@_model
@click.argument("data", nargs=-1, type=click.Path(readable=False))
@extra(
    "--at",
    group="input",
    multiple=True,
    metavar="COL=VALUE",
    help="A value of one row, in place of DATA. Repeats.",
)
@options(PredictOptions, ReadOptions, RunOptions, without=["checkpoint"])
@extra("--json", "as_json", group="output", is_flag=True, help="With --at, print JSON.")
def predict(
    model: str, data: tuple[str, ...], at: tuple[str, ...], as_json: bool, **chosen: Any
) -> None:
    """Predict each row of DATA, in order.

    \b
      streamfit predict m.sfit new.parquet -o out.parquet --keep id
      streamfit predict m.sfit --at area=93 --at age=15 --interval prediction
    """
    from streamfit.api import predicting
    from streamfit.cli.row import described
    from streamfit.execution.runner import Runner
    from streamfit.report import tables

    if bool(data) == bool(at):
        raise UsageError("Give the rows to predict either as DATA or with --at COL=VALUE.")
    if as_json and (data or chosen["output"]):
        raise UsageError("--json prints the one row of --at. For more, write a table with -o.")
    loaded = streamfit.load(model)
    rows = data or described(at, loaded._result, chosen["keep"] or ())
    if chosen["output"] is not None:
        loaded.predict(rows, **chosen)
    elif as_json:
        _print_json(tables.joined(loaded.predict_batches(rows, **chosen)).to_pylist())
    else:
        prediction, source, _ = loaded._prediction(rows, chosen)
        quiet = {"quiet": chosen["quiet"] or sys.stdout.isatty()}
        with Runner(parse(RunOptions, chosen | quiet)) as runner:
            predicting.write_csv(sys.stdout.buffer, prediction, source, runner)


@cli.command()
@_model
@_data
@options(ScoreOptions, ReadOptions, RunOptions)
@_json
def score(model: str, data: tuple[str, ...], as_json: bool, **chosen: Any) -> None:
    """Measure a saved model on DATA: n, RMSE, MAE and R².

    \b
      streamfit score m.sfit held-out.parquet --json
    """
    from streamfit.report.summary import scores

    found = streamfit.load(model).score(data, **chosen)
    _print(found if isinstance(found, list) else [found], as_json, scores)


@cli.command()
@_data
@options(ReadOptions)
@_json
def inspect(data: tuple[str, ...], as_json: bool, **chosen: Any) -> None:
    """Show how DATA is understood: dialect, columns and first rows.

    \b
      streamfit inspect export.csv --decimal ,
    """
    from streamfit.report.summary import inspection

    _print([streamfit.inspect(data, **chosen)], as_json, lambda found: inspection(found[0]))


def _print(records: Sequence[Any], as_json: bool, text: Callable[[Any], str]) -> None:
    if as_json:
        _print_json(records)
    else:
        click.echo(text(records))


def _print_model(model: streamfit.Model, as_json: bool, quiet: bool) -> None:
    if not as_json:
        click.echo(model.summary())
        return
    for note in [] if quiet else model.notes[:20]:
        _note(note)
    _print_json(model.to_dicts())


def _note(text: str) -> None:
    click.echo(f"note: {printable(text)}", err=True)


def _print_json(records: Iterable[Any]) -> None:
    sys.stdout.writelines(f"{_json_text(record)}\n" for record in records)
    sys.stdout.flush()


def _json_text(record: Any) -> str:
    """In ASCII, which no terminal acts on. orjson is much the faster, but escapes less."""
    import json

    import orjson

    with suppress(orjson.JSONEncodeError):
        if (text := orjson.dumps(record)).isascii():
            return text.decode()
    return json.dumps(record, allow_nan=False, separators=(",", ":"))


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
