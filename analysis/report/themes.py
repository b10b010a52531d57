"""The steps of a study, in the order in which the report opens with them."""

from dataclasses import dataclass

from analysis.experiment.figure import Figure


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
        ("labels", "monitors"),
        ("Labels",),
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
        "What did the other model change?",
        "Two models read the same texts. How far their predictions lie apart counts beside what "
        "random changes to the weights would do, if each matrix moved as far.",
        ("comparison",),
        ("Other signals",),
    ),
    Theme(
        "Does the model rely on single units?",
        "A probe can read what the model never uses. So a unit is compared with what the last few "
        "tokens alone predict of it, and is then removed to see what that costs.",
        ("signals",),
        ("Neurons", "Latents", "Other signals"),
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


def theme_of(figure: Figure) -> Theme:
    area = figure.draw.__module__.rpartition(".")[2]
    return next((theme for theme in THEMES if area in theme.areas), OTHERS)
