"""The manual's examples run and print what it shows, its links resolve, and its indexes list every page.

The code blocks of a page run in order, in a copy of docs/houses:

    python   is executed. A `text` block right after it shows what it prints.
    sh       has commands of Broadloom's, which must succeed.
    console  has commands after `$ `, each with what it prints. If one needs more than the example files, such as a
             shell, a server or a download, the block is not run, but the scripts and flags that it names must exist.
    toml     is a spec, or a search space.

In what a page shows, `...` stands for anything, and numbers need only be close.
"""

import math
import re
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

import broadloom as bl
from broadloom.options import Options
from broadloom.spec import options_from

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
GENERATED = {DOCS / "reference" / name for name in ("python.md", "commands.md", "options.md")}
"""Their examples are docstrings, which run as doctests."""

CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL)
NUMBER = r"[-+]?\d+(?:,\d{3}(?!\d))*\.?\d*"
TOLERANCE = 0.15
"""Another CPU or release trains a slightly different model. A broken one is much further off."""


class CodeBlock(NamedTuple):
    language: str
    code: str
    printed: str


class Command(NamedTuple):
    words: list[str]
    printed: str

    @property
    def is_self_contained(self):
        return self.words[0] == "broadloom" and self.words[1] != "serve" and "--cluster" not in self.words


def name(page):
    return page.relative_to(ROOT).as_posix()


def code_blocks(page):
    if page in GENERATED:
        return []
    return [CodeBlock(*found) for found in CODE_BLOCK.findall(page.read_text(encoding="utf-8"))]


def commands(block):
    """Those of a `console` block."""
    found = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.code.replace("\\\n", ""), re.MULTILINE)
    return [Command(shlex.split(line, comments=True), printed) for line, printed in found]


def is_runnable(block):
    if block.language == "console":
        return all(command.is_self_contained for command in commands(block))
    return block.language in ("python", "sh", "toml")


def matches(shown, printed):
    """Whether a program printed what a page shows, apart from spacing, `...` and small differences in numbers."""
    pattern = ""
    shown_numbers = []
    for part in re.split(rf"(\.\.\.|{NUMBER}|\s+)", shown.strip()):
        if part == "...":
            pattern += ".*?"
        elif re.fullmatch(NUMBER, part):
            pattern += f"((?>{NUMBER}))"  # atomic, or a mismatch would try every way to split every number
            shown_numbers.append(part)
        else:
            pattern += r"\s*+" if part.isspace() else re.escape(part)
    found = re.fullmatch(pattern, printed.strip(), re.DOTALL)
    return found is not None and all(map(is_close, shown_numbers, found.groups()))


def is_close(first, second):
    return math.isclose(float(first.replace(",", "")), float(second.replace(",", "")), rel_tol=TOLERANCE)


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("rmse   9,100.5\nmae 3\nLeeds,2.0", True),
        ("rmse 19,000\nLeeds,2.0", False),
        ("rmse -9,000\nLeeds,2.0", False),
        ("mae 9,000\nLeeds,2.0", False),
        ("rmse 9,000\nLeeds,2.0\nmore", False),
    ],
)
def test_output_is_compared_by_its_words_and_roughly_by_its_numbers(printed, expected):
    assert matches("rmse 9000\n...\nLeeds,2\n", printed) == expected


@pytest.fixture(scope="module")
def example_files(tmp_path_factory):
    """The folder that the guides count on. A linear model stands in for the quick start's, to save time."""
    folder = tmp_path_factory.mktemp("houses")
    shutil.copytree(DOCS / "houses", folder, dirs_exist_ok=True)
    bl.train(folder / "train.csv", "price", model="linear", epochs=5).save(folder / "model.blm")
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if any(map(is_runnable, code_blocks(page)))], ids=name)
def test_examples_run_and_print_what_is_shown(page, example_files, tmp_path, monkeypatch, capsys, cli):
    shutil.copytree(example_files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    variables = {}
    for block in filter(is_runnable, code_blocks(page)):
        if block.language == "python":
            capsys.readouterr()
            exec(compile(block.code, name(page), "exec"), variables)
            printed = capsys.readouterr().out
            assert matches(block.printed or "...", printed), printed
        elif block.language == "toml":
            check_toml(page, block.code)
        elif block.language == "sh":
            for line in block.code.splitlines():
                check_command(cli, Command(shlex.split(line, comments=True), "..."))
        else:
            for command in commands(block):
                check_command(cli, command)


def check_command(cli, command):
    assert command.is_self_contained, "Put it in a `console` block."
    status, printed, notices = cli(*command.words[1:])
    assert status == 0, f"{shlex.join(command.words)}\n{notices}"
    assert matches(command.printed, printed), f"{shlex.join(command.words)}\n{printed}"


def check_toml(page, text):
    Path("example.toml").write_text(text)
    if page.name == "tuning.md":
        assert bl.tune("train.csv", "price", model="dnn", space="example.toml", trials=1, epochs=1).history
    else:
        assert options_from({"spec": "example.toml"}) != Options()


def test_the_quick_start_shows_the_top_of_its_training_file():
    (shown,) = [block.code for block in code_blocks(DOCS / "quickstart.md") if block.language == "csv"]
    assert (DOCS / "houses/train.csv").read_text().startswith(shown)


def test_commands_that_are_not_run_name_scripts_and_flags_that_exist(capsys):
    from broadloom.cli import main

    blocks = [block for page in PAGES for block in code_blocks(page) if block.language == "console"]
    for words, _ in [command for block in blocks if not is_runnable(block) for command in commands(block)]:
        if words[0] == "python":
            known = (ROOT / words[1]).read_text(encoding="utf-8")
        elif words[0] == "broadloom":
            with pytest.raises(SystemExit):
                main([words[1], "--help"])
            known = capsys.readouterr().out
        else:
            continue
        assert [word for word in words if word.startswith("--") and word not in known] == []


class Link(NamedTuple):
    path: Path
    anchor: str


def prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def links(page):
    """The relative ones, with those to images."""
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    found = []
    for target in re.findall(r"\]\(([^)]*)\)", text) + re.findall(r'<img src="([^"]*)"', text):
        if not target.startswith(("http:", "https:")):
            path, _, anchor = target.partition("#")
            found.append(Link((page.parent / path).resolve() if path else page, anchor))
    return found


def anchors(page):
    """As GitHub makes them of headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_resolve(page):
    for path, anchor in links(page):
        assert path.exists(), path
        assert not anchor or anchor in anchors(path), f"{path}#{anchor}"


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    assert set(DOCS.rglob("*.md")) - {link.path for link in links(index)} == {index}


def test_the_readme_and_the_benchmarks_index_list_every_page_between_them():
    listed = {link.path for page in (ROOT / "README.md", DOCS / "benchmarks/README.md") for link in links(page)}
    assert set(DOCS.rglob("*.md")) <= listed
