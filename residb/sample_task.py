"""A small generated task, with which the demo and the notebook need no data."""

from itertools import product
from random import Random

import polars as pl

SUBJECTS = (
    "pilot",
    "farmer",
    "doctor",
    "teacher",
    "student",
    "driver",
    "painter",
    "officer",
    "singer",
    "lawyer",
)
PLACES = ("near the", "behind the", "beside the", "from the")
OBJECTS = ("car", "house", "table", "window", "garden", "river", "building", "door")


def agreement_task(count: int = 160) -> pl.DataFrame:
    """Prompts such as "The pilots near the car", whose verb must agree with the first noun.

    The columns are prompt, answer, foil, counterfactual and number. In the counterfactual, the
    subject has the other number. There are up to 640 rows.
    """
    choices, rows = [*product(SUBJECTS, PLACES, OBJECTS, ("", "s"))], []
    for n, (subject, place, noun, ending) in enumerate(Random(0).sample(choices, count)):
        versions = [
            (f"The {subject} {place} {noun}{ending}", " is", "singular"),
            (f"The {subject}s {place} {noun}{ending}", " are", "plural"),
        ]
        (prompt, answer, number), (counterfactual, foil, _) = versions[n % 2], versions[1 - n % 2]
        rows.append((prompt, answer, foil, counterfactual, number))
    return pl.DataFrame(
        rows, ["prompt", "answer", "foil", "counterfactual", "number"], orient="row"
    )
