import re
import runpy
import shlex
from pathlib import Path

import pytest

import residb
from residb.cli import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("name", ["commands.md", "views.md"])
def test_the_reference_is_current(name):
    render = runpy.run_path(str(ROOT / "docs/generate.py"))["render"]
    assert (ROOT / "docs" / name).read_text(encoding="utf-8") == render(name), "run `make docs`"


def test_every_command_has_a_python_twin_and_an_example(tmp_path):
    for name in (name for name in app if not name.startswith("-")):
        assert callable(getattr(residb.open(tmp_path), name))
        assert "Example: `" in app[name].help


@pytest.mark.parametrize("page", [p for p in PAGES if p.name != "views.md"], ids=lambda p: p.name)
def test_the_commands_of_a_page_parse_and_its_queries_run(page, study):
    text = page.read_text(encoding="utf-8").replace("\\\n", "")
    commands = re.findall(r"(?m)^(?:\$ )?residb ((?:[^\n\"]|\"[^\"]*\")+)$", text)
    for command in commands + re.findall(r"Example: `residb (.+)`", text):
        arguments = shlex.split(command, comments=True)
        if arguments[0] in app:
            app.parse_args(arguments, exit_on_error=False, print_error=False)
        if arguments[0] == "sql":
            assert study.sql(arguments[1]).width > 0
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists()
