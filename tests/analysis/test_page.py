import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib
import pytest
from bs4 import BeautifulSoup
from made_up import houses

import broadloom as bl
from broadloom.report.findings import Finding

QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


@pytest.fixture(scope="module")
def report(awkward, awkward_rows):
    return awkward.report(awkward_rows[:200], new=awkward_rows[:2])


@pytest.fixture(scope="module")
def page(report):
    return report.to_html()


def test_names_and_values_stay_text(report, page):
    soup = BeautifulSoup(page, "html.parser")
    assert soup.select("script, img, i") == []
    assert soup.h1.text == "Model report: <i>$y$"
    drawn = {text.text for text in soup.select("svg text")}
    assert {"<script>", "$\\frac$", "$x_{$", "$a^$", "_[/red]", "[bold]", "_\\x1b[31m東京"} <= drawn
    assert "\x1b" not in page + str(report)
    assert "<script>" in str(report)


def test_an_option_in_a_finding_is_shown_as_code(report):
    finding = Finding("entities", "Related rows", "Train with `group_column='<i>id'`.")
    shown = BeautifulSoup(replace(report, findings=[finding]).to_html(), "html.parser").select_one(".finding")
    assert shown.code.text == "group_column='<i>id'"
    assert "`" not in shown.text


def test_threads_draw_the_same_figures_and_leave_matplotlibs_settings_alone(report):
    before = dict(matplotlib.rcParams.find_all("svg"))
    with ThreadPoolExecutor(4) as pool:
        drawn = set(pool.map(lambda figure: figure.to_svg(), [bl.plots.roc(report) for _ in range(12)]))
    assert len(drawn) == 1
    assert dict(matplotlib.rcParams.find_all("svg")) == before


def test_a_notebook_gets_the_page_in_a_frame(report, page):
    assert BeautifulSoup(report._repr_html_(), "html.parser").iframe["srcdoc"] == page


def test_a_browser_shows_it_without_errors_requests_or_sideways_scrolling(page, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    (path := tmp_path / "report.html").write_text(page, "utf-8")
    complaints, requests = [], []
    with playwright.sync_playwright() as driver:
        tab = driver.chromium.launch(executable_path=chromium, args=QUIET.split()).new_page(offline=True)
        for event in ("console", "pageerror", "dialog"):
            tab.on(event, lambda message: complaints.append(message))
        tab.on("request", lambda request: requests.append(request.url))
        tab.set_viewport_size({"width": 360, "height": 700})
        tab.goto(path.as_uri())
        assert tab.evaluate("document.documentElement.scrollWidth") == 360
        assert tab.locator("figure svg:visible").count() == 10
    assert (complaints, requests) == ([], [path.as_uri()])


def test_each_figure_saves_alone(prices, sales, tmp_path):
    numbers, classes = (model.report(houses(100, seed=1), examples=0) for model in (prices, sales))
    for name in bl.plots.__all__:
        source = classes if name in ("calibration", "confusion", "precision_recall", "roc") else numbers
        getattr(bl.plots, name)(source).savefig(tmp_path / "figure.svg")
        assert ElementTree.parse(tmp_path / "figure.svg").getroot().tag.endswith("svg")
    bl.plots.architecture(prices).savefig(tmp_path / "figure.png")
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(bl.BroadloomError, match="predicts classes"):
        bl.plots.roc(numbers)
    with pytest.raises(bl.BroadloomError, match=r"Give model\.report"):
        bl.plots.importance(prices)


def test_a_history_is_drawn_as_given():
    entries = [{"loss": 3.0, "valid_loss": 4.0}, {"loss": 2.0, "valid_loss": None}, {"loss": 1.0, "valid_loss": 2.5}]
    training, validation = bl.plots.history(entries).axes[0].lines
    assert training.get_xydata().tolist() == [[1, 3], [2, 2], [3, 1]]
    assert validation.get_xydata().tolist() == [[1, 4], [3, 2.5]]
    with pytest.raises(bl.BroadloomError, match="Did you mean 'loss'"):
        bl.plots.history(entries, "los")
