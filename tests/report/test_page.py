"""report.html in headless Chromium."""

import json
import re
import shutil

import pytest

from kit import FAULTY, HOSTILE, cases, hostile_model
from sshd import SSHD, serving

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (CHROMIUM and SSHD), reason="needs Chromium and sshd"),
]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def opened(browser):
    """The page may ask for nothing but itself, raise nothing, and open no alert."""
    page, events = browser.new_context(offline=True).new_page(), []
    for kind in ("pageerror", "dialog", "console"):
        page.on(kind, events.append)
    page.on("request", lambda asked: asked.url.endswith("/report.html") or events.append(asked))

    def open_page(folder):
        page.goto((folder / "report.html").as_uri())
        return page

    yield open_page
    assert events == []


def rows(page, where="#cells"):
    return [row.split("\t") for row in page.locator(f"{where} tbody tr").all_inner_texts()]


def test_a_release_report(project, opened):
    selection = cases("abs", "neg", "relu", "exp")
    project.faulty(*selection)
    project.nngate("accept", "nngate-results")
    project.root.joinpath("nngate-results").rename(project.root / "old")
    faults = {"abs": "segv", "neg": "shift=1", "exp": "refuse"}
    project.nngate(
        "run", "--toolchain=faulty", *selection, faults=faults, env={"FAULTY_VERSION": "2.0"}
    )
    project.nngate("report", "old", "nngate-results", "--out=both")
    page = opened(project.root / "both")

    assert page.inner_text("h1") == "GATE FAILED (exit 1): 5 ok, 3 regression"
    first = page.locator("#findings details").first.inner_text()
    assert first.startswith("REGRESSIONcrash in spec/test_abs")
    assert re.search(r"Backtrace\n…\n#0 .*strlen", first)
    assert "nngate run --case spec/test_abs --toolchain faulty" in first
    assert rows(page)[0] == ["spec/test_abs · opset 13", "✓ pass", "✗ crash, regression"]
    assert rows(page, "#support")[0] == ["Abs", "✓ supported 1/1", "✗ faulty 0/1"]

    page.check("#differing")
    assert len(rows(page)) == 3
    page.select_option("#show", "mismatch")
    page.click("#cells button.unexpected")
    assert "values differ" in page.inner_text("#detail")
    assert page.locator("#detail canvas").count() == 2
    page.keyboard.press("Escape")
    page.select_option("#show", "everything")
    page.select_option("#down", "operators")
    page.fill("#search", "EXP")
    assert [row[0] for row in rows(page)] == ["Exp"]
    page.uncheck("#differing")
    page.fill("#across", "faulty==1")
    assert rows(page) == [["Exp", "✓ pass"]]


def test_boards_and_latency(project, opened, tmp_path):
    project.write(
        "golden/budgets.toml", "[[budget]]\ncase = '*'\ntoolchain = 'faulty'\np90 = '9 ms'"
    )
    with serving(tmp_path) as server:
        slow = 'env.FAULTS = \'{"*": "sleep=0.03"}\'\n[latency]\nseconds = 0.1\nruns = 5'
        project.settings(FAULTY, server.table(project) + slow)
        run = project.faulty("latency", *cases("abs"), "--target=sim", "--target=board")
    assert run.column("status")[1] == "slow", run.text
    page = opened(run.folder)

    assert rows(page, "#boards")[0][2:] == ["✗ slow, new", "0.00"]
    assert re.search(r"✗ p90 [\d.]+ ms of 9 ms", page.inner_text("#latency"))


def test_a_models_text_is_shown_and_not_run(project, opened):
    words = ["check", *hostile_model(project), "--toolchain=faulty"]
    page = opened(project.nngate(*words, faults={"*": "shift=1"}).folder)
    assert HOSTILE.partition("\x1b")[0] in page.inner_text("#findings")
    assert page.locator("img").count() == 0


def test_thirty_thousand_results_lay_out_one_page(project, opened):
    run = project.faulty(*cases("abs", "neg"), faults={"neg": "error"})
    lines = [
        {
            **run.results[n % 7 == 0],
            "id": str(n),
            "case": f"ops/Op{n // 100}/{n // 10}",
            "toolchain": f"faulty=={n % 10}",
            "evidence": None,
        }
        for n in range(30_000)
    ]
    (run.folder / "results.jsonl").write_text("\n".join(map(json.dumps, lines)))
    (run.folder / "run.json").write_text(json.dumps(run.about | {"results": len(lines)}))
    project.nngate("report", "nngate-results", "--out=large")
    page = opened(project.root / "large")

    assert (page.inner_text("#count"), len(rows(page))) == ("3000 of 3000 rows", 200)
    assert page.locator("*").count() < 20_000
    page.click("#cells .more")
    assert len(rows(page)) == 400
    page.fill("#search", "op299/")
    assert len(rows(page)) == 10
