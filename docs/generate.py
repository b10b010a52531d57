"""Write the reference pages from the SQL comments, the commands' help and the docstrings."""

from collections.abc import Iterator
from inspect import Signature, cleandoc, signature
from pathlib import Path

import residb
from analysis.look.seen import Seen
from analysis.look.views import Views
from docs.commands_page import commands_page
from docs.stubs import stub
from docs.views_page import views_page
from residb.api import Store

NOTICE = "<!-- Written by `make docs`. -->\n"
EDITS = ("ablate", "keep", "add", "erase", "knockout", "noise", "edit", "each")


def python_page() -> Iterator[str]:
    yield "# Python reference\n"
    yield f"`residb.open(path)` gives a `Store`. {residb.open.__doc__}\n"
    yield (
        "Each [command](commands.md) is a method with a real signature, which `help()`, editors "
        "and type checkers see: `store.probe(top=600, depths=[1, 2])`. Where a flag takes a list, "
        "any iterable, a single item or a string with commas will do. Sub-commands are written as "
        "`store.usage.addition(...)` and `store.sae.train(...)`, and `sae import` is "
        "`store.sae.import_(...)`. `store.chart(...)` returns the Altair object. "
        "[The guide](python.md) has examples. These methods and functions are Python's own. "
        "`seen` stands for what `store.look` returns."
    )
    own = {name: method for name, method in vars(Store).items() if not name.startswith("_")}
    own["hook"] = Store("unused").hook
    listed = {f"store.{name}": method for name, method in own.items()}
    listed |= {f"residb.{name}": getattr(residb, name) for name in EDITS}
    for name, method in (vars(Views) | vars(Seen)).items():
        if not name.startswith("_") and name not in ("running", "picture", "under", "prompt_graph"):
            listed[f"seen.{name}"] = method
    for name, method in listed.items():
        parameters = [p for p in signature(method).parameters.values() if p.name != "self"]
        bare = Signature([p.replace(annotation=p.empty) for p in parameters])
        text = cleandoc(method.__doc__).partition("\nArgs:")[0].strip()
        yield f"\n## {name}\n\n`{name}{bare}`\n\n{text}"


PAGES = {
    "docs/python-reference.md": python_page,
    "docs/views.md": views_page,
    "docs/commands.md": commands_page,
    "residb/methods.pyi": stub,
}


def render(name: str) -> str:
    lines = [NOTICE, *PAGES[name]()] if name.endswith(".md") else PAGES[name]()
    return "\n".join(lines).replace("\n\n\n", "\n\n").rstrip() + "\n"


if __name__ == "__main__":
    for page in PAGES:
        (Path(__file__).parents[1] / page).write_text(render(page), encoding="utf-8")
