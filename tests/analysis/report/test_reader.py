"""The page as a new reader meets it: its opening, its panels, and its links."""

import pytest
from playwright.sync_api import expect

from tests.analysis.report.conftest import column


@pytest.mark.parametrize("name", ["study", "labelled", "tasked"])
def test_the_opening_is_short_and_its_bold_words_are_answers(reports, visit, name):
    page = visit(reports / f"{name}.html")
    answers = page.locator("#in-short dd").all_inner_texts()
    assert 0 < len(answers) <= 5
    assert "?" not in "".join(answers)
    opening = page.locator("#findings").inner_text()
    assert "language model" in opening
    assert len(opening.split()) < 400


def test_a_task_is_shown_by_a_prompt_and_judged_by_its_accuracy(reports, visit, tasked):
    page = visit(reports / "tasked.html")
    first = tasked.sql("""SELECT prompt_text, answer_text, foil_text, counterfactual_text
        FROM task_prompts WHERE corpus = 'animals' ORDER BY document""").row(0)
    assert page.locator(".task").first.locator("q").all_text_contents() == [*first]
    accuracies = tasked.sql("""SELECT accuracy FROM behaviour_summary
        WHERE condition = 'intact' AND control = 'none' AND corpus = 'animals'""")["accuracy"]
    said = page.locator("#behaviour .answers").inner_text()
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
    expect(page.locator("#explorer-detail [role=status]")).to_have_text("Copied.")
    link = page.evaluate("navigator.clipboard.readText()")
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
