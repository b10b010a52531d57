"""The report's opening: the main answers in the order of a study, each with where to explore it."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from analysis.report.explorer.labels import view_name
from analysis.report.notes import notes_by_name
from analysis.report.sections import Answer, Section
from analysis.report.wording import sentence
from store.database import Database

PER_QUESTION, MOST_GISTS = 2, 5


@dataclass(frozen=True)
class Theme:
    title: str
    aim: str
    areas: tuple[str, ...]
    """The files of `analysis/charts` whose findings it holds."""
    collections: tuple[str, ...]
    """The titles of the explorer's collections that show more of them."""


THEMES = (
    Theme(
        "What does the model represent?",
        "A linear probe is fitted to read a label from the model's activations. Its score counts "
        "only as far as it beats the controls.",
        ("labels",),
        ("Labels",),
    ),
    Theme(
        "Does the model rely on single units?",
        "A probe can read what the model never uses. So a unit is compared with what the last few "
        "tokens alone predict of it, and is then removed to see what that costs.",
        ("signals",),
        ("Neurons", "Latents", "Other signals"),
    ),
    Theme(
        "Which parts carry a behaviour?",
        "A task gives each prompt a right answer and a wrong one. Patching one part at a time "
        "shows which parts make the model prefer the right one.",
        ("behaviour", "patching", "circuits", "heads"),
        ("Heads", "MLPs"),
    ),
    Theme(
        "Does the model use what it represents?",
        "A few directions are swapped between two prompts that call for different answers. If the "
        "answer follows, the model uses what those directions hold.",
        ("interchange",),
        (),
    ),
    Theme(
        "How can the model be steered?",
        "A direction is added to the model's activations. Its gain counts beside that of random "
        "directions, and beside its cost on other text.",
        ("generation",),
        (),
    ),
    Theme(
        "Does the model have features for pairs of tokens?",
        "Probes show whether a bigram can be read out, but the two tokens alone are enough for "
        "that. Pair codes and edits show whether the model adds something for the pair, and "
        "uses it.",
        ("corpus", "accessibility", "pairs", "geometry", "usage"),
        ("Bigrams", "Probed features"),
    ),
    Theme(
        "Does a sparse autoencoder find known features?",
        "Its latents are matched with features whose positions are known.",
        ("dictionary",),
        ("Latents",),
    ),
)
OTHERS = Theme("Other experiments", "", (), ())


@dataclass(frozen=True)
class Finding:
    section: Section
    answer: Answer
    note: str
    """What its subject means, or why it was studied."""
    link: str | None
    """The address of its subject in the explorer."""

    @property
    def context(self) -> str:
        """What it is about, each part once."""
        texts = self.answer.lead, self.answer.subject or self.section.about
        return ", ".join(dict.fromkeys(part for text in texts for part in text.split(", ") if part))

    @property
    def gist(self) -> str | None:
        """The first answer of its chart that can be put in plain words."""
        template = self.section.figure.gist or ""
        rows = (answer.row for answer in self.section.answers if answer.settles)
        return next(filter(None, (sentence(template, row) for row in rows)), None)


def in_short(themes: dict[Theme, list[Finding]]) -> dict[Theme, list[Finding]]:
    """For each of the first few themes, the first finding of each chart that has a gist."""
    chosen: dict[Theme, list[Finding]] = {}
    for theme, listed in themes.items():
        firsts: dict[str, Finding] = {}
        for finding in listed:
            if finding.gist:
                firsts.setdefault(finding.section.figure.name, finding)
        if firsts and len(chosen) < MOST_GISTS:
            chosen[theme] = [*firsts.values()]
    return chosen


def findings(
    database: Database, sections: list[Section], collections: list[dict[str, Any]]
) -> dict[Theme, list[Finding]]:
    """The first answers of the leading questions, or of any if the store has none of those."""
    notes = notes_by_name(database)
    by_theme = {theme: list[Finding]() for theme in (*THEMES, OTHERS)}
    for section in [s for s in sections if s.figure.is_finding and s.is_answered] or sections[:3]:
        area = section.figure.draw.__module__.rpartition(".")[2]
        theme = next((theme for theme in THEMES if area in theme.areas), OTHERS)
        firsts: dict[tuple, Answer] = {}
        for answer in (answer for answer in section.answers if answer.settles):
            firsts.setdefault((answer.row.get("label"), answer.row.get("signal")), answer)
        for answer in [*firsts.values()][:PER_QUESTION]:
            note = notes.pop((answer.row.get("corpus"), _name(answer)), "")
            by_theme[theme].append(
                Finding(section, answer, note, _link(answer, theme, collections))
            )
    return {theme: listed for theme, listed in by_theme.items() if listed}


def _name(answer: Answer) -> str:
    """That of the label, signal, head or MLP that it is about."""
    row = answer.row
    named = row.get("label") or row.get("signal") or row.get("component")
    return named or str(row.get("strongest", "")).split(" ")[0]


def _link(answer: Answer, theme: Theme, collections: list[dict[str, Any]]) -> str | None:
    name, row = _name(answer), answer.row
    fitting = [
        collection
        for collection in collections
        if collection["title"] in theme.collections
        and row.get("corpus") in collection["corpora"]
        and row.get("model") == collection["model"]
    ]
    for collection in fitting:
        for entry in collection["entries"]:
            if name in (entry["name"], entry["name"].partition(", ")[0]):
                view = view_name(row) if "site" in row else ""
                view = view if view in entry["views"] else next(iter(entry["views"]), "")
                state = {"kind": collection["key"], "view": view, "pick": entry["name"]}
                return f"#explorer?{urlencode(state)}"
    if name or not fitting:  # a list that lacks the subject would open at something else
        return None
    return f"#explorer?{urlencode({'kind': fitting[0]['key']})}"
