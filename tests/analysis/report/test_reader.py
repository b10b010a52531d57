"""The page as a new reader meets it: its opening, its panels, and its links."""

import re

import pytest
from playwright.sync_api import expect

from tests.analysis.report.conftest import column


@pytest.mark.parametrize("name", ["study", "labelled", "tasked"])
def test_the_opening_is_short_and_its_bold_words_are_answers(reports, visit, name):
    page = visit(reports / f"{name}.html")
    answers = page.locator("#in-short dd").all_inner_texts()
    assert 0 < len(answers) <= 9
    assert "?" not in "".join(answers)
    opening = page.locator("#findings").inner_text()
    assert "language model" in opening
    assert len(opening.split()) < 600


def test_a_task_is_shown_by_a_prompt_and_judged_by_its_accuracy(reports, visit, tasked):
    page = visit(reports / "tasked.html")
    first = tasked.sql("""SELECT prompt_text, answer_text, foil_text, counterfactual_text
        FROM task_prompts WHERE corpus = 'animals' ORDER BY document""").row(0)
    assert page.locator(".task").first.locator("q").all_text_contents() == [*first]
    accuracies = tasked.sql("""SELECT accuracy FROM behaviour_summary
        WHERE condition = 'intact' AND control = 'none' AND corpus = 'animals'""")["accuracy"]
    said = page.locator("#behaviour").text_content()
    assert all(f"right on {accuracy:.0%}" in said for accuracy in accuracies)


def test_a_head_shows_its_attention_and_an_mlp_has_a_panel(reports, visit, tasked):
    page = visit(reports / "tasked.html")
    detail = page.locator("#explorer-detail")
    for name, words in (("mlp:1", "The MLP of block 1"), ("head:1.0", "to the span animal")):
        page.fill("#explorer-search", name)  # each is of another kind than the one that is open
        page.press("#explorer-search", "Enter")
        expect(detail.locator("h3")).to_have_text(name)
        expect(detail).to_contain_text(words)
    source, weight = tasked.sql("""SELECT source, weight FROM attention WHERE component = 'head:1.0'
        ORDER BY sequence, position DESC, weight DESC""").row(0)
    token = detail.locator(".snippet").first.locator("*").nth(source)
    expect(token).to_have_attribute("style", f"--shade: {round(9 * weight)}")


def test_a_label_opens_at_its_best_depth_and_a_neuron_says_what_was_not_done(reports, visit):
    page = visit(reports / "labelled.html")
    scores = [[*map(float, column(page, 3))]]
    for view in page.locator("#explorer-view option").all_text_contents():
        page.select_option("#explorer-view", view)
        scores.append([*map(float, column(page, 3))])
    ranks = [(len(own), sum(own)) for own in scores]
    assert ranks[0] == max(ranks) > min(ranks)
    page = visit(reports / "study.html")
    for name, is_ablated in (("neuron:1.40", False), ("neuron:1.3", True)):
        page.fill("#explorer-search", name)
        page.press("#explorer-search", "Enter")
        assert ("not ablated" in page.locator("#explorer-detail").inner_text()) != is_ablated


def test_a_finger_that_scrolls_selects_nothing_and_an_empty_selection_says_so(reports, visit):
    page = visit(reports / "study.html", width=360)
    (plot := page.locator("#explorer-plot")).scroll_into_view_if_needed()
    box, everything = plot.bounding_box(), column(page, 1)
    for is_scrolling in (True, False):
        page.mouse.move(box["x"] + 1, box["y"] + 1)
        page.mouse.down()
        page.mouse.move(box["x"] + 9, box["y"] + 9, steps=2)
        if is_scrolling:
            plot.dispatch_event("pointercancel")
        page.mouse.up()
        assert column(page, 1) == (everything if is_scrolling else [])
    expect(page.locator("#explorer-detail")).to_contain_text("No dot is selected")


def test_each_exact_name_opens_its_own_entry(reports, visit):
    page = visit(reports / "study.html")
    page.add_init_script("""addEventListener("readystatechange", () => {
        const holder = document.getElementById("explorer-data");
        const data = JSON.parse(holder.textContent), { entries } = data.collections[0];
        ["··|·", "·|··", "·|·", "A|·b", "a|·b."].forEach((name, n) => { entries[n].name = name; });
        holder.textContent = JSON.stringify(data);
    }, { once: true, capture: true })""")
    page.reload()
    for name in ("·|·", "·|··", "··|·", "A|·b", "a|·b."):
        page.fill("#explorer-search", name.replace("·", " "))
        page.press("#explorer-search", "Enter")
        expect(page.locator("#explorer-detail h3")).to_have_text(name)
    assert page.url.endswith("%2e")


def test_a_link_names_the_panel_after_a_sort_and_turns_the_table_to_its_row(reports, visit):
    page = visit(reports / "study.html")
    heading = page.locator("#explorer-detail h3")
    page.select_option("#explorer-kind", label="Neurons")
    name = heading.inner_text()
    page.locator("#explorer-table th").get_by_text("Name").click()
    page.get_by_text("Copy the link").click()
    expect(page.locator("#explorer-detail [role=status]")).to_contain_text("Copied.")
    link = f"{reports.as_uri()}/" + page.evaluate("navigator.clipboard.readText()")
    assert link.endswith(name.replace(":", "%3A"))
    page.reload()
    page.click("#explorer-next")
    later = column(page, 1)[0]
    page.goto("about:blank")
    page.goto(link.replace(name.partition(":")[2], later.partition(":")[2]))
    expect(page.locator("#explorer-table [aria-current=true]")).to_contain_text(later)


def test_back_returns_to_a_pick_that_a_search_followed(reports, visit):
    page = visit(reports / "study.html")
    page.select_option("#explorer-kind", label="Neurons")
    first, second = column(page, 1)[1:3]
    page.get_by_role("button", name=first, exact=True).first.click()
    page.fill("#explorer-search", second)
    page.locator("#explorer-table td button").first.click()
    page.go_back()
    expect(page.locator("#explorer-detail h3")).to_have_text(first)


def test_the_message_of_a_copy_clears(reports, visit):
    page = visit(reports / "tasked.html", charts=True)
    page.click("#behaviour [data-copy]")
    expect(status := page.locator("#behaviour [role=status]")).to_have_text("Copied.")
    expect(status).to_be_empty(timeout=6000)


def test_a_tap_on_a_dot_presses_nothing_that_scrolls_under_the_finger(reports, browser):
    context = browser.new_context(has_touch=True, viewport={"width": 360, "height": 640})
    (page := context.new_page()).add_init_script("window.setTimeout = () => {}")
    page.goto((reports / "study.html").as_uri())
    page.evaluate("""window.pressed = [];
        addEventListener("click", (click) => pressed.push(click.target.closest("svg")?.id))""")
    dot = page.locator("#explorer-plot circle").last
    name = dot.text_content().rpartition(": ")[0]
    dot.tap()
    expect(page.locator("#explorer-detail h3")).to_have_text(name)
    assert page.evaluate("pressed") == ["explorer-plot"]
    context.close()


def test_back_stays_in_the_report_after_a_search_and_a_click(reports, visit):
    page = visit(reports / "study.html")
    page.locator("#explorer-search").press_sequentially("the")
    page.locator("#explorer-table td button").nth(1).click()
    page.go_back()
    expect(page.locator("#explorer-search")).to_have_value("the")
    assert "pick=" not in page.url


def test_a_search_lets_go_of_a_brush(reports, visit):
    page = visit(reports / "study.html")
    name = column(page, 1)[3]
    (plot := page.locator("#explorer-plot")).scroll_into_view_if_needed()
    box = plot.bounding_box()
    page.mouse.move(box["x"] + 1, box["y"] + 1)
    page.mouse.down()
    page.mouse.move(box["x"] + 9, box["y"] + 9, steps=2)
    page.mouse.up()
    assert column(page, 1) == []
    page.fill("#explorer-search", name)
    expect(page.locator("#explorer-detail h3")).to_have_text(name)


@pytest.mark.parametrize(
    ("store", "typed", "name"),
    [("tasked", "head 1.0", "head:1.0"), ("study", "Neuron 1.40", "neuron:1.40")],
)
def test_a_part_is_found_by_the_words_of_a_sentence(reports, visit, store, typed, name):
    page = visit(reports / f"{store}.html")
    page.fill("#explorer-search", typed)
    expect(detail := page.locator("#explorer-detail")).to_contain_text(name)
    expect(detail).not_to_contain_text("Not found")
    page.press("#explorer-search", "Enter")
    expect(detail.locator("h3")).to_have_text(name)


def test_a_link_from_a_file_has_no_folder_and_opens_in_any_copy(reports, visit, tmp_path):
    page = visit(reports / "study.html")
    name = column(page, 1)[2]
    page.locator("#explorer-table td button").nth(2).click()
    page.get_by_text("Copy the link").click()
    expect(page.locator("#explorer-detail [role=status]")).to_contain_text("Copied.")
    link = page.evaluate("navigator.clipboard.readText()")
    assert "/" not in link
    (copy := tmp_path / "received.html").write_bytes((reports / "study.html").read_bytes())
    visit(copy).fill("#explorer-search", link)
    expect(page.locator("#explorer-detail h3")).to_have_text(name)


def test_only_a_list_that_leaves_some_out_says_so(reports, visit):
    page, seen = visit(reports / "study.html"), set()
    for button in page.locator("#explorer-table td button").all():
        button.click()
        detail = page.locator("#explorer-detail")
        wrong = int(re.search(r"(\d+) falsely", detail.locator(".summary").inner_text())[1])
        if listed := detail.get_by_label("False positives").locator("li").count():
            ending = f" ({listed} of {wrong})" if listed < wrong else ""
            assert f"False positives{ending}" in detail.locator("h4").all_inner_texts()
            seen.add(listed < wrong)
    assert seen == {True, False}


def test_a_sort_leaves_the_panel_alone_and_keeps_the_picked_row_in_sight(reports, visit):
    page = visit(reports / "study.html")
    heading = page.locator("#explorer-detail h3")
    page.select_option("#explorer-kind", label="Neurons")
    unpicked = heading.inner_text()
    page.locator("#explorer-table th").get_by_text("Name").click()
    page.select_option("#explorer-x", label="Mean")
    expect(heading).to_have_text(unpicked)
    picked = column(page, 1)[0]
    page.locator("#explorer-table td button").first.click()
    page.locator("#explorer-table th").get_by_text("Name").click()
    assert column(page, 1)[0] != picked
    expect(page.locator("#explorer-table [aria-current=true]")).to_contain_text(picked)
    expect(heading).to_have_text(picked)


def test_each_verdict_stands_beside_its_lead(reports, visit, labelled):
    page = visit(reports / "labelled.html")
    for item in page.locator("#label_depth .findings li").all():
        zero, (low, high) = (
            [*map(float, re.findall(r"[MH](-?[\d.]+)", path.get_attribute("d")))]
            for path in item.locator("path").all()
        )
        assert (item.get_attribute("data-verdict") == "shown") == (zero[0] < low <= high)
    assert page.locator("#label_depth .lead").count() == 3
