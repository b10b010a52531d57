from types import SimpleNamespace

import pytest

from analysis.report import page


@pytest.fixture(scope="session")
def written(study, arcade, labelled, tasked, tmp_path_factory):
    """The folder with each store's report, and the sections that the reports were made of."""
    folder, sections, make = tmp_path_factory.mktemp("reports"), [], page.section

    def noted(*arguments):
        sections.append(make(*arguments))
        return sections[-1]

    stores = {"study": study, "arcade": arcade, "labelled": labelled, "tasked": tasked}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(page, "section", noted)
        for name, store in stores.items():
            store.report(folder / f"{name}.html")
    return SimpleNamespace(folder=folder, sections=sections)
