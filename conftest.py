"""What the examples in docstrings can count on."""

import numpy as np
import polars as pl
import pytest

import broadloom as bl


@pytest.fixture(autouse=True)
def _docstring_examples(request, doctest_namespace):
    """An example finds the usual imports, and writes its files into a temporary folder."""
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(bl=bl, np=np, pl=pl)
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
