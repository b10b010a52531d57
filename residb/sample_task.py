"""A small generated task, with which the demo and the notebook need no data."""

from itertools import product
from random import Random

import polars as pl

SUBJECTS = """pilot farmer doctor teacher student driver painter officer singer lawyer author artist
    soldier worker player writer manager leader reader owner actor dancer engineer editor agent
    banker builder captain client customer designer director employee expert friend guard guest
    hunter judge king member minister neighbor nurse parent partner patient poet priest prisoner
    professor reporter scientist senator sister speaker tourist visitor voter winner"""
PLACES = ("near the", "behind the", "beside the", "from the")
OBJECTS = ("car", "house", "table", "window", "garden", "river", "building", "door")


def agreement_task(count: int = 160) -> pl.DataFrame:
    """Make prompts such as "The pilots near the car", whose verb must agree with the first noun.

    The columns are prompt, answer, foil, counterfactual, number and noun. In the counterfactual,
    the subject has the other number. The 60 nouns take turns, each in both numbers, and there are
    up to 3,840 rows.
    """
    rng, nouns, rows = Random(0), SUBJECTS.split(), []
    endings = {noun: rng.sample([*product(PLACES, OBJECTS, ("", "s"))], 64) for noun in nouns}
    for n in range(count):
        turn, noun = n // len(nouns), nouns[n % len(nouns)]
        ending = "{} {}{}".format(*endings[noun][turn])
        versions = [
            (f"The {noun} {ending}", " is", "singular"),
            (f"The {noun}s {ending}", " are", "plural"),
        ]
        (prompt, answer, number), (counterfactual, foil, _) = versions[:: (-1) ** (n + turn)]
        rows.append((prompt, answer, foil, counterfactual, number, noun))
    columns = ["prompt", "answer", "foil", "counterfactual", "number", "noun"]
    return pl.DataFrame(rows, columns, orient="row")
