"""`python -m streamfit`."""

from streamfit.cli import run

run()
