from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from analysis.report import page as report


@pytest.fixture(scope="session")
def written(study, arcade, labelled, tasked, tmp_path_factory):
    """The folder with each store's report, and the sections that the reports were made of."""
    folder, sections, make = tmp_path_factory.mktemp("reports"), [], report.section

    def noted(*arguments):
        sections.append(make(*arguments))
        return sections[-1]

    stores = {"study": study, "arcade": arcade, "labelled": labelled, "tasked": tasked}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(report, "section", noted)
        for name, store in stores.items():
            store.report(folder / f"{name}.html")
    return SimpleNamespace(folder=folder, sections=sections)


@pytest.fixture
def reports(written):
    return written.folder


@pytest.fixture
def visit(browser):
    context, complaints = browser.new_context(permissions=["clipboard-read", "clipboard-write"]), []
    page = context.new_page()
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    page.on(
        "request",
        lambda r: r.url.startswith(("file:", "blob:", "data:")) or complaints.append(r.url),
    )

    def go(path, width=1280, charts=False, ending=""):
        if not charts:  # they are drawn between timers, and take seconds
            page.add_init_script("window.setTimeout = () => {}")
        page.set_viewport_size({"width": width, "height": 720})
        page.goto(path.as_uri() + ending)
        return page

    yield go
    context.close()
    assert complaints == []


def wait_for_charts(page):
    expect(page.locator("section.question:not([data-drawn])")).to_have_count(0, timeout=60_000)


def column(page, number):
    return page.locator(f"#explorer-table td:nth-child({number})").all_inner_texts()
