import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import residb
from analysis.charts.drawing import figures
from tests.conftest import make_texts, save_model, write_jsonl

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
HOSTILE = "</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    if not BROWSER and not os.environ.get("RESIDB_NEEDS_BROWSER"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER or "chromium")


@pytest.fixture(scope="module")
def reports(study, arcade, labelled, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    study.report(folder / "study.html")
    arcade.report(folder / "arcade.html")
    labelled.report(folder / "labelled.html")
    return folder


@pytest.fixture
def visit(browser):
    page, complaints = browser.new_page(), []
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("request", lambda r: r.is_navigation_request() or complaints.append(r.url))

    def go(path):
        page.goto(path.as_uri())
        return page

    yield go
    page.close()
    assert complaints == []


def test_every_question_has_an_answer_a_chart_and_its_runs(reports, visit):
    asked = set()
    for name in ("arcade", "study", "labelled"):
        for section in visit(reports / f"{name}.html").locator("section.question").all():
            asked.add(section.get_attribute("id"))
            assert any(map(str.isdigit, section.locator(".answers").inner_text()))
            assert section.locator("svg [role=graphics-symbol]").count()
            assert section.locator("a[href^='#run-']").count()
    assert asked == {figure.name for figure in figures()}


def test_the_search_and_the_brush_filter_and_a_pick_shows_details(reports, visit, study):
    page = visit(reports / "study.html")
    rows, status = page.locator("#explorer-list tr"), page.locator("#explorer-status")
    expect(status).to_have_text("20 of 20 bigrams")
    top = study.sql("SELECT a_text || '|' || b_text AS name FROM bigrams WHERE rank <= 20")["name"]
    matching = {name.replace(" ", "·") for name in top if " of" in name}
    assert 0 < len(matching) < 20
    page.fill("#explorer-search", " OF")
    assert set(rows.locator("button").all_inner_texts()) == matching

    page.fill("#explorer-search", "")
    for measure, column in (("f1", 3), ("dimensionality", 4)):
        page.select_option("#explorer-measure", measure)
        expect(status).to_have_text("20 of 20 bigrams")
        cells = [row.split("\t") for row in rows.all_inner_texts()]
        canvas = page.locator("#explorer-plot canvas")
        canvas.scroll_into_view_if_needed()
        box = canvas.bounding_box()
        page.mouse.move(box["x"] + box["width"] - 20 - 150, box["y"] + 200)
        page.mouse.down()
        page.mouse.move(box["x"] - 20, box["y"] - 20, steps=4)
        page.mouse.up()
        expect(status).not_to_have_text("20 of 20 bigrams")
        names = rows.locator("button").all_inner_texts()
        kept = [(float(cell[2]), float(cell[column])) for cell in cells if cell[0] in names]
        right, low = max(x for x, _ in kept), min(y for _, y in kept)
        assert names == [c[0] for c in cells if float(c[2]) <= right and float(c[column]) >= low]

    rows.locator("button").first.click()
    expect(page.locator("#explorer-detail h3")).to_have_text(names[0])
    expect(page.locator("#explorer-detail button")).to_have_count(8)
    spelled = names[0].replace("|", "").replace("·", " ")
    assert page.locator("#explorer-detail mark").all_text_contents() == [spelled] * 3


def test_hostile_text_stays_text(tmp_path, visit):
    texts = [text.replace(" the", f"{HOSTILE}\x00\x1b€") for text in make_texts(60)]
    store = residb.open(tmp_path / "store")
    model = save_model(tmp_path / "model", "neox")
    store.ingest(write_jsonl(tmp_path / "a.jsonl", texts), model=model, length=64, corpus=HOSTILE)
    store.probe(top=50, depths=[1])
    store.report(tmp_path / "report.html")
    page = visit(tmp_path / "report.html")
    page.fill("#explorer-search", "</")
    page.locator("#explorer-list button").first.click()
    assert "</" in page.locator("#explorer-detail").inner_text()
    assert HOSTILE in page.locator("#explorer .about").inner_text()
    assert page.locator("img").count() == 0
