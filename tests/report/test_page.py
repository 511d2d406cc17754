"""report.html and history.html in headless Chromium."""

import json
import random
import re
import shutil

import pytest

from histories import planted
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
    """The page may ask for nothing but files, raise nothing, and open no alert."""
    page, events = browser.new_context(offline=True).new_page(), []
    for kind in ("pageerror", "dialog", "console"):
        page.on(kind, events.append)
    page.on("request", lambda asked: asked.url.startswith("file:") or events.append(asked))

    def open_page(folder, name="report.html"):
        page.goto((folder / name).as_uri())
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
    assert first.startswith("Abs: crash while running (SIGSEGV) REGRESSION in spec/test_abs")
    assert re.search(r"Backtrace\n…\n#0 .*strlen", first)
    assert "nngate run --case spec/test_abs --toolchain faulty" in first
    assert rows(page)[0] == ["spec/test_abs · opset 13", "✓ pass", "✗ crash, regression"]
    assert rows(page, "#support")[0] == ["Abs", "✓ supported 1/1", "✗ faulty, regression 0/1"]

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


def edited(project, change):
    """The report of a real run of Abs and Neg, whose results `change` has replaced."""
    run = project.faulty(*cases("abs", "neg"), faults={"neg": "shift=1"})
    lines = change(*run.results)
    (run.folder / "results.jsonl").write_text("\n".join(map(json.dumps, lines)))
    (run.folder / "run.json").write_text(json.dumps(run.about | {"results": len(lines)}))
    project.nngate("report", "nngate-results", "--out=edited")
    return project.root / "edited"


def test_no_view_looks_better_than_the_run(project, opened):
    def change(good, bad):
        passes = [good | {"id": f"p{n}", "case": f"a/{n}", "ops": [f"A{n}"]} for n in range(250)]
        model = bad | {"case": "models/net", "ops": ["A1", "A2"], "verdict": "regression"}
        noisier = good | {"id": "n", "case": "z/noisier", "ops": ["Z"], "verdict": "regression"}
        return [*passes, model, noisier | {"signature": {"snr_db": 9.0}}]

    folder = edited(project, change)
    page = opened(folder)
    assert [row[1] for row in rows(page)[:2]] == ["✗ mismatch, regression", "✗ pass, regression"]
    page.select_option("#down", "operators")
    for where in ("#cells", "#support"):
        first = rows(page, where)[:4]
        assert [row[0] for row in first] == ["(no single operator)", "A1", "A2", "Z"]
        assert all("✗" in row[1] for row in first)
    page.click("#cells >> text=in 1 failing with others")
    assert "models/net" in page.inner_text("#detail")
    page.keyboard.press("Escape")
    page.fill("#search", "A77")
    assert page.inner_text("#hidden") == "This view leaves out 2 unexpected results."
    assert "| (no single operator) | 2 failing" in (folder / "operators.md").read_text()
    assert "(no single operator)" in (folder / "operators.csv").read_text()


def test_the_view_is_in_the_url_and_back_returns_to_the_last(project, opened):
    run = project.faulty(*cases("abs", "neg", "exp"), faults={"abs": "segv", "neg": "shift=1"})
    page = opened(run.folder)
    page.locator("#findings summary").nth(1).click()
    page.select_option("#down", "operators")
    page.type("#search", "neg")
    page.click("#cells button.unexpected")
    link = page.url

    page.go_back()
    assert not page.is_visible("dialog")
    page.go_back()
    assert (page.input_value("#search"), len(rows(page))) == ("", 3)
    page.go_back()
    assert page.input_value("#down") == "cases"

    page.goto("about:blank")
    page.goto(link)
    assert page.inner_text("#detail h3").startswith("NEW spec/test_neg")
    assert [row[0] for row in rows(page)] == ["Neg"]
    assert page.locator("#findings details[open]").count() == 2
    page.click("#detail >> text=worker.log")
    assert page.url == (run.folder / run["neg"]["evidence"] / "worker.log").as_uri()

    page.goto(f"{link.partition('#')[0]}#open=length&down=__proto__&causes=9-x&show=no&at=data")
    assert (page.is_visible("dialog"), len(rows(page))) == (False, 3)


@pytest.mark.parametrize(
    ("board", "headline"),
    [
        ({}, "They agree: 1 of 1 pass in both"),
        ({"status": "crash", "verdict": "new"}, "They disagree: 1 of 1 pass in one and fail"),
        (
            {"status": "lost", "verdict": "untested"},
            "Not compared: 1 of 1 have no result from the b",
        ),
    ],
)
def test_the_headline_of_simulator_against_board_says_how_it_went(project, opened, board, headline):
    def change(good, _):
        pair = {"sim": {"id": good["id"]}, "board": {"id": "b"}, "difference": None, "close": None}
        project.write("nngate-results/pairs.jsonl", json.dumps(pair))
        return [good, good | {"id": "b", "target": "board"} | board]

    folder = edited(project, change)
    assert opened(folder).inner_text("#boards .headline").startswith(headline)
    assert headline in (folder / "summary.md").read_text()


def tab_to(page, text):
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent").startswith(text):
            return
    pytest.fail(f"the keyboard does not reach {text}")


def test_the_keyboard_alone_opens_a_failure_and_keeps_its_place(project, opened):
    def change(good, bad):
        return [bad, *(good | {"id": str(n), "case": f"a/{n}"} for n in range(250))]

    page = opened(edited(project, change))
    tab_to(page, "Compatibility matrix")
    page.keyboard.press("Enter")
    tab_to(page, "✗ mismatch")
    page.keyboard.press("Enter")
    assert page.evaluate("document.activeElement.id") == "detail-title"
    tab_to(page, "actual.npz")
    page.keyboard.press("Escape")
    page.wait_for_url(lambda url: "open=" not in url)
    assert page.evaluate("document.activeElement.textContent") == "✗ mismatch, new"

    for key in ("Shift+Tab", "Shift+Tab", "Enter"):  # To "Skip this table", and past the table.
        page.keyboard.press(key)
    assert page.evaluate("document.activeElement.textContent") == "Show more (51 left)"
    page.keyboard.press("Enter")
    assert page.evaluate("document.activeElement.closest('tr').sectionRowIndex") == 200


def fits(page, element="document.documentElement"):
    return page.evaluate(f"{element}.scrollWidth <= {element}.clientWidth")


def test_a_narrow_window_needs_no_scrolling_sideways(project, opened):
    page = opened(edited(project, lambda good, bad: [good, bad | {"case": "long" * 40}]))
    page.set_viewport_size({"width": 320, "height": 600})
    assert fits(page)
    page.click("#cells button.unexpected")
    assert fits(page, "document.querySelector('dialog')")


def test_the_history_page(project, opened):
    folders = planted(project.root, random.Random(1), name=HOSTILE)
    project.nngate("history", *(folder.name for folder in folders), "--out=history")
    page = opened(project.root / "history", "history.html")

    assert page.inner_text("h1").startswith("40 runs of 23 tests: 1 began to fail, 1 flaky, 1 step")
    began = page.inner_text("#regressions summary")
    assert began.startswith(HOSTILE.partition("\x1b")[0])
    assert began.endswith("failing since run25, with acme==1.1 → acme==1.2")
    assert page.locator("img").count() == 0
    assert rows(page, "#flaky")[0][::2] == ["ops/Flaky/case", "6 of 40 runs"]
    figure = page.locator("#trends figure").first
    assert re.search(r"latency_ms steps from .* in run18", figure.inner_text())
    assert figure.locator("svg .series path").count() == 2
    assert figure.locator("svg").bounding_box()["height"] > 100

    page.fill("#search", "flaky")
    assert page.inner_text("#count") == "1 of 23 tests"
    assert page.locator("#strips .strip .bad").count() == 6
    page.go_back()
    assert page.inner_text("#count") == "23 of 23 tests"
    page.set_viewport_size({"width": 320, "height": 600})
    assert fits(page)
