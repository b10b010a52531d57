"""The terms that a part of the page uses, with their meanings from terms.toml."""

import re
import tomllib
from collections.abc import Iterable
from functools import cache
from importlib.resources import files


@cache
def _glossary() -> dict[str, dict[str, str]]:
    return tomllib.loads(files("analysis.report").joinpath("terms.toml").read_text("utf-8"))


def terms_in(texts: Iterable[str]) -> dict[str, str]:
    text = "\n".join(texts)
    return {
        name: " ".join(term["means"].split())
        for name, term in _glossary().items()
        if re.search(rf"(?im)(?<![\w-])(?:{term.get('matches', re.escape(name))})(?![\w-])", text)
    }
