"""The examples in the README, the docs and configs/ run, and print what is shown."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT

from streamfit import options

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(sh|console|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def shell(script):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ["sh", "-ec", script]
    return subprocess.check_output(command, env=os.environ | {"PATH": path}, encoding="utf-8")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=lambda p: p.name
)
def test_examples(page):
    os.symlink(ROOT / "data_samples", "data_samples")
    names = {}
    for language, text in EXAMPLE.findall(page.read_text()):
        if language == "python":
            exec(text, names)  # noqa: S102
        elif language == "sh":
            shell(text)
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
            assert shell(command).strip() == shown.strip()


def test_links():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_job_files(cli):
    for folder in ("configs", "data_samples"):
        shutil.copytree(ROOT / folder, folder)
    for job in ("houses", "compare", "nightly", "nightly"):
        assert cli("run", f"configs/{job}.toml", "--check").status == 0
        assert cli("run", f"configs/{job}.toml").status == 0
    assert {path.stem for path in Path("configs").glob("*.toml")} == {
        "houses",
        "compare",
        "nightly",
    }
    assert len(cli("show", "configs/houses.sfit", "--sources").out.splitlines()) == 2


def test_the_reference_has_every_option():
    text = (ROOT / "docs/reference.md").read_text()
    classes = [own for name, own in vars(options).items() if name.endswith("Options")]
    assert [o.name for o in options.declared(*classes) if f"` | {o.help}" not in text] == []
