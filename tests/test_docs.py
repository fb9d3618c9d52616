"""Every example in the docs runs, and every link between pages leads somewhere."""

import re
import shlex
from pathlib import Path

import pytest
from made_up import houses

import broadloom as bl
from broadloom.options import Options
from broadloom.spec import options_from

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
GROUP = re.compile(r"^```(python|sh|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [page for page in PAGES if GROUP.search(page.read_text())], ids=name)
def test_examples_run(page, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    houses(300).write_csv("train.csv")
    houses(100, seed=1).write_csv("test.csv")
    houses(5, seed=2).write_csv("new.csv")
    bl.train("train.csv", "price", model="linear", epochs=5).save("model.blm")
    names = {}
    for language, text in GROUP.findall(page.read_text()):
        if language == "python":
            exec(compile(text, name(page), "exec"), names)
        elif language == "toml":
            Path("example.toml").write_text(text)
            if page.name == "tuning.md":
                assert bl.tune("train.csv", "price", model="dnn", space="example.toml", trials=1, epochs=1).history
            else:
                assert options_from({"spec": "example.toml"}) != Options()
        for line in text.splitlines() if language == "sh" else ():
            if line.startswith("broadloom "):
                status, _, notices = cli(*shlex.split(line, comments=True)[1:])
                assert status == 0, f"{line}\n{notices}"


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", GROUP.sub("", page.read_text())):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
