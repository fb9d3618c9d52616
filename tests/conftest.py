import os

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["COLUMNS"] = "200"  # so that printed tables wrap alike in any terminal


@pytest.fixture
def cli(capsys):
    """Run the command line in this process, and return its status, output and notices."""
    import logging
    import sys

    from broadloom.cli import main

    def run(*words):
        handler = logging.StreamHandler(sys.stderr)  # pytest's own handlers displace the default one
        logging.getLogger("broadloom").addHandler(handler)
        logging.getLogger("broadloom").setLevel(logging.INFO)
        try:
            status = main([str(word) for word in words])
        finally:
            logging.getLogger("broadloom").removeHandler(handler)
            logging.getLogger("broadloom").setLevel(logging.NOTSET)
        return status, *capsys.readouterr()

    return run
