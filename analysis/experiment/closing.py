"""What follows a job's table on a terminal: whether it left rows out, and its findings."""

from collections.abc import Iterator, Sequence
from textwrap import fill

from store import catalog
from store.database import connect
from store.escaping import printable
from store.folder import Folder
from store.run import Run

MOST_FINDINGS, WIDTH = 9, 100
_FINDINGS = """SELECT
        list_position(getvariable('asked'), run) AS turn, model, question, rank,
        sentence || coalesce(format(
            ' The lead is {} (95% interval {} to {}).',
            number_words(lead), number_words(low), number_words(high)
        ), '') AS sentence
    FROM findings WHERE run IN getvariable('asked') ORDER BY rank, turn, question"""


def closing_lines(
    store: Folder, runs: Sequence[Run], printed: int, all_rows: str | None
) -> Iterator[str]:
    """Yield the paragraphs that end a table of so many rows, from the runs behind it alone."""
    if not all_rows and not catalog.queries_in("claims").keys() & {run.kind for run in runs}:
        return
    with connect(store, *runs) as database:
        database.set({"asked": [run.id for run in runs]})
        if all_rows:
            count = f"SELECT count(*) FROM {all_rows} WHERE run IN getvariable('asked')"
            if (total := database.rows(count).item()) > printed:
                yield f"These are {printed:,} of {total:,} rows. The view {all_rows} has them all."
        findings = database.rows(_FINDINGS)
    leading = findings.filter(findings["rank"] <= 4).head(MOST_FINDINGS)
    for row in leading.sort("turn", "question", "rank", descending=[False, True, False]).to_dicts():
        model = f"{row['model']}: " if findings["model"].n_unique() > 1 else ""
        text = printable(model + row["sentence"])
        yield fill(
            text, WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
    if more := len(findings) - len(leading):
        yield f"The view findings has {more:,} more."
