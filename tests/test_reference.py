"""The generated reference is current, and has every public name, command and option."""

import inspect
import re
import runpy
from pathlib import Path

import pytest

import broadloom as bl

FOLDER = Path(__file__).parent.parent / "docs" / "reference"
GENERATOR = runpy.run_path(str(FOLDER / "generate.py"))
OBJECTS = {name: value for topic in GENERATOR["public_objects"]().values() for name, value in topic.items()}


@pytest.mark.parametrize(("name", "text"), GENERATOR["pages"]().items(), ids=lambda each: each[:12])
def test_the_page_is_current(name, text):
    assert (FOLDER / name).read_text("utf-8") == text, "Run: python docs/reference/generate.py"


def test_every_public_name_has_an_entry():
    page = (FOLDER / "python.md").read_text("utf-8")
    for name in bl.__all__:
        assert re.search(rf"^#+ `(bl|broadloom)\.{name}`$", page, re.MULTILINE), name


def test_every_public_docstring_names_its_arguments():
    undocumented = []
    for name, value in OBJECTS.items():
        members = GENERATOR["public_members"](value) if inspect.isclass(value) else {}
        callables = {name: value} | {f"{name}.{member}": each for member, each in members.items() if callable(each)}
        for full_name, each in callables.items():
            if inspect.isclass(each) and (issubclass(each, Exception) or each in GENERATOR["MADE_BY_BROADLOOM"]):
                continue
            text = f"{inspect.getdoc(each)} {inspect.getdoc(value)}"
            parameters = [p for p in inspect.signature(each).parameters if p != "self" and not p.startswith("_")]
            undocumented += [f"{full_name}({p})" for p in parameters if not re.search(rf"\b{p}\b", text)]
    assert not undocumented
