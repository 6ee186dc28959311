"""Files on disk and in object stores: finding, reading, recognising and writing them."""

from streamfit.files.file import STDIN, File, is_remote, located, reading
from streamfit.files.finding import check_unchanged, find, one
from streamfit.files.writing import atomic, check_distinct, check_outputs

__all__ = [
    "STDIN",
    "File",
    "atomic",
    "check_distinct",
    "check_outputs",
    "check_unchanged",
    "find",
    "is_remote",
    "located",
    "one",
    "reading",
]
