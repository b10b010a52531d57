import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

import residb
from analysis.charts.drawing import figures
from store.escaping import printable
from tests.analysis.report.conftest import column, wait_for_charts
from tests.conftest import make_texts, save_model, write_jsonl

OVERLAPS = Path(__file__).with_name("overlaps.js").read_text("utf-8")
HOSTILE = "</script><img src=x onerror=alert(1)>"


def test_every_question_has_an_answer_and_a_chart_that_fits_a_phone(reports, visit):
    asked = set()
    for name in ("arcade", "study", "labelled", "tasked"):
        wait_for_charts(page := visit(reports / f"{name}.html", width=360, charts=True))
        sections = page.locator("section.question").evaluate_all("""(all) => all.map((own) => ({
            id: own.id,
            answers: [...own.querySelectorAll(".answers, .findings")]
                .map((list) => list.textContent).join(),
            marks: own.querySelectorAll("svg [role=graphics-symbol]").length,
            runs: own.querySelectorAll("a[href^='#run-']").length,
            scale: own.querySelector(".chart svg").getScreenCTM().a,
        }))""")
        for own in sections:
            asked.add(own["id"])
            assert re.search(r"\d|no finding", own["answers"]), own
            assert (own["marks"] > 0, own["runs"] > 0, own["scale"]) == (True, True, 1), own
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.locator("section.question").evaluate_all(OVERLAPS) == []
        assert 0 < page.locator("section.question:visible").count() <= 12
    assert asked == {figure.name for figure in figures()}


def test_the_check_for_overlaps_follows_the_angle_of_a_text(visit, tmp_path):
    pairs = {"level": (0, 12), "slanted": (45, 24), "crowded": (45, 6), "apart": (0, 90)}
    sections = [
        f'<section id="{name}"><svg><text transform="translate(20 20) rotate({angle})">a label'
        f'</text><text transform="translate({20 + gap} 20) rotate({angle})">another</text></svg>'
        "</section>"
        for name, (angle, gap) in pairs.items()
    ]
    (tmp_path / "page.html").write_text("".join(sections))
    found = visit(tmp_path / "page.html").locator("section").evaluate_all(OVERLAPS)
    assert found == ["level: a label / another", "crowded: a label / another"]


def test_the_page_opens_with_its_subject_and_explains_each_legend(reports, visit):
    page = visit(reports / "study.html")
    page.click("#all-findings summary")
    opening = page.locator("#findings").inner_text()
    for words in (
        "Inside neox",
        "3 blocks",
        "“words” has 240 documents",
        "for an additive code of the two tokens",
    ):
        assert words in opening
    wanted = {
        "addition": {"logreg", "xmeanpos", "latvec"},
        "superposition": {"d′/d", "matched", "mined"},
    }
    for name, terms in wanted.items():
        assert terms <= set(page.locator(f"#{name} dt").all_text_contents())
    assert (
        "cannot answer a question about 48 dimensions"
        in page.locator("#unanswered #rank_performance").text_content()
    )


def test_a_chart_can_be_saved_and_its_query_copied(reports, visit, labelled):
    page = visit(reports / "labelled.html", charts=True)
    for form, start in (("png", b"\x89PNG"), ("svg", b"<svg")):
        with page.expect_download() as download:
            page.click(f"#label_depth [data-save={form}]")
        assert download.value.path().read_bytes().startswith(start)
    page.click("#label_depth [data-copy]")
    expect(page.locator("#label_depth [role=status]")).to_have_text("Copied.")
    assert len(labelled.sql(page.evaluate("navigator.clipboard.readText()")))


def test_a_bigrams_panel_has_its_scores_and_errors_at_each_depth(reports, visit, study):
    page = visit(reports / "study.html")
    for depth in (1, 2):
        row = study.sql(f"""FROM probe_scores JOIN bigrams USING (a, b) WHERE depth = {depth}
            AND (eval_set, negatives) = ('natural', 'matched')
            ORDER BY false_positives DESC""").row(0, named=True)
        page.select_option("#explorer-view", f"depth {depth}, matched")
        page.fill("#explorer-search", f"{row['text'].upper()} ")
        page.get_by_role(
            "button", name=f"{row['a_text']}|{row['b_text']}".replace(" ", "·"), exact=True
        ).first.click()
        detail = page.locator("#explorer-detail")
        assert f"F1 {row['f1']:.3f}" in detail.locator(".summary").inner_text()
        assert {"additive", "shuffled"} <= set(detail.locator(".scores td").all_inner_texts())
        wrong = study.examples(feature=row["feature"], run=row["run"]).filter(
            outcome="false positive"
        )
        marked = detail.get_by_label("False positives").locator("mark").all_text_contents()
        assert marked == wrong["b_text"].to_list() != []
        assert set(detail.get_by_label("Surest hits").locator("mark").all_text_contents()) == {
            row["b_text"]
        }


def test_a_dot_inside_a_brush_can_be_picked_and_the_pick_lasts(reports, visit):
    page = visit(reports / "study.html", width=390)
    plot, heading = page.locator("#explorer-plot"), page.locator("#explorer-detail h3")
    everything = page.locator("#explorer-status").inner_text()
    plot.scroll_into_view_if_needed()
    box = plot.bounding_box()
    page.mouse.move(box["x"] + 1, box["y"] + 1)
    page.mouse.down()
    page.mouse.move(box["x"] + 200, box["y"] + 285, steps=3)
    page.mouse.up()
    inside = [dot for dot in plot.locator("circle").all() if float(dot.get_attribute("cx")) <= 200]
    assert 1 < len(inside) == len(column(page, 1)) < plot.locator("circle").count()
    name = inside[-1].text_content().rpartition(": ")[0]
    inside[-1].click()
    expect(heading).to_have_text(name)
    expect(heading).to_be_in_viewport()
    expect(heading).to_be_focused()
    expect(plot.locator("[aria-current]")).to_contain_text(name)
    page.get_by_text("Back to the table").click()
    expect(page.locator("#explorer-table :focus")).to_have_text(name)
    page.click("#explorer-clear")
    expect(page.locator("#explorer-status")).to_have_text(everything)
    page.reload()
    expect(heading).to_have_text(name)


def test_units_sort_and_page_and_show_their_strongest_text(reports, visit, study):
    page = visit(reports / "study.html")
    page.select_option("#explorer-kind", label="Neurons")
    page.locator("#explorer-table th").get_by_text("Highest").click()
    values = column(page, 3)
    page.click("#explorer-next")
    assert len(values := [*map(float, values + column(page, 3))]) == 40
    assert values == sorted(values, reverse=True)
    page.fill("#explorer-search", "neuron:1.3")
    page.get_by_role("button", name="neuron:1.3", exact=True).first.click()
    detail = page.locator("#explorer-detail")
    assert (
        detail.locator("mark").all_text_contents()
        == study.examples(feature="neuron:1.3", k=8)["text"].to_list()
    )
    assert {"trigram", "a random edit"} <= set(detail.locator(".scores td").all_inner_texts())
    assert detail.locator(".snippet span:not([style='--shade: 0'])").count()
    page.select_option("#explorer-kind", label="Latents")
    expect(detail.locator(".near button")).to_have_count(6)


def test_a_label_shows_its_controls_and_mistakes(reports, visit):
    detail = (page := visit(reports / "labelled.html")).locator("#explorer-detail")
    page.get_by_role("button", name="share, mean pooling").first.click()
    assert "shuffled" in detail.locator(".scores").inner_text()
    assert "taken for" in detail.get_by_label("Mistakes").inner_text()


def test_hostile_text_stays_text(tmp_path, visit):
    texts = [text.replace(" the", f"{HOSTILE}\x00\x1b€") for text in make_texts(60)]
    store = residb.open(tmp_path / "store")
    model = save_model(tmp_path / "model", "neox")
    store.ingest(write_jsonl(tmp_path / "a.jsonl", texts), model=model, length=64, corpus=HOSTILE)
    store.define(
        "it’s rare",
        sql="FROM positions WHERE position = 5 AND (split = 'train' OR sequence % 40 = 0)",
    )
    store.probe(top=50, feature="it’s rare", depths=[1], min_train=2)
    store.report(tmp_path / "report.html")
    page = visit(tmp_path / "report.html", charts=True)
    page.fill("#explorer-search", "</")
    page.locator("#explorer-table td button").first.click()
    assert "</" in page.locator("#explorer-detail").inner_text()
    assert HOSTILE in page.locator("#explorer-about").inner_text()
    page.fill("#explorer-search", "it's ")
    assert column(page, 1) == ["it’s·rare"]
    (supported,) = store.sql(
        "SELECT supported FROM probe_scores WHERE kind = 'sql' AND eval_set = 'natural'"
    ).row(0)
    assert (supported, page.locator("#explorer-table tr.weak").count()) == (False, 1)
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("clipboard", ["navigator.clipboard", "undefined"])
def test_a_copied_link_opens_at_its_feature_and_back_follows_the_address(reports, visit, clipboard):
    page = visit(reports / "study.html", width=390, ending="#loss")
    heading = page.locator("#explorer-detail h3")
    page.evaluate(f"""window.real = navigator.clipboard;
        Object.defineProperty(navigator, "clipboard", {{ value: {clipboard} }}) && 0""")
    page.select_option("#explorer-kind", label="Neurons")
    for name in ("neuron:1.3", "neuron:1.40"):
        page.fill("#explorer-search", name)
        assert column(page, 1)[0] == name
        page.press("#explorer-search", "Enter")
        expect(heading).to_be_focused()
    page.get_by_text("Copy the link").click()
    expect(page.locator("#explorer-detail [role=status]")).to_contain_text("Copied.")
    link = page.evaluate("real.readText()")
    page.go_back()
    expect(heading).to_have_text("neuron:1.3")
    page.goto("about:blank")
    assert link.startswith("study.html#")
    page.goto(link := f"{reports.as_uri()}/{link}")
    expect(heading).to_have_text("neuron:1.40")
    expect(heading).to_be_in_viewport()
    page.goto(link.replace("1.40", "9.99"))
    expect(page.locator("#explorer-detail")).to_contain_text("has no “neuron:9.99”")
    page.fill("#explorer-search", "nothing like it")
    expect(page.locator("#explorer-detail")).to_contain_text("No name here")


def test_a_selection_and_an_order_outlast_another_axis_and_depth(reports, visit):
    (
        plot := (page := visit(reports / "study.html")).locator("#explorer-plot")
    ).scroll_into_view_if_needed()
    box = plot.bounding_box()
    page.mouse.move(box["x"] + 1, box["y"] + 1)
    page.mouse.down()
    page.mouse.move(box["x"] + 150, box["y"] + 285, steps=3)
    page.mouse.up()
    page.locator("#explorer-table th").get_by_text("F1").click()
    selected = set(column(page, 1))
    page.select_option("#explorer-x", label="Test positives")
    assert set(column(page, 1)) == selected
    page.select_option("#explorer-view", "depth 2, matched")
    assert 1 < len(column(page, 1)) < plot.locator("circle").count()
    assert set(column(page, 1)) <= selected
    assert (scores := [*map(float, column(page, 3))]) == sorted(scores, reverse=True)


@pytest.mark.parametrize("name", ["study", "labelled", "tasked"])
def test_each_finding_leads_to_its_subject_in_the_explorer(reports, visit, name):
    page = visit(reports / f"{name}.html", width=390)
    links = page.locator(".findings .explore:visible").all()[:4]
    assert links
    for link in links:
        link.click()
        expect(page.locator("#explorer-detail .summary")).to_be_attached()
        if "pick=" in link.get_attribute("href"):
            expect(heading := page.locator("#explorer-detail h3")).to_be_in_viewport()
            assert heading.inner_text().split(",")[0] in link.locator("..").text_content()
        assert all(table.bounding_box()["height"] < 720 for table in page.locator(".scores").all())


def test_intact_and_steered_texts_stand_side_by_side_as_text(reports, visit, tasked):
    rows = visit(reports / "tasked.html").locator("#generation .texts tr")
    shown = [row.locator("td").all_text_contents() for row in rows.all()[1:]]
    written = tasked.sql("FROM generations WHERE document = 0 AND control = 'none'")
    texts = {condition: printable(text) for condition, text in written["condition", "text"].rows()}
    for condition in texts.keys() - {"intact"}:
        assert [condition, texts["intact"], texts[condition]] in [
            [own[0], *own[2:]] for own in shown
        ]
    assert "asked: <b>we sat" in texts
