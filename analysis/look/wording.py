"""Sentences that the terminal and the page both put beside a view."""

from analysis.interventions.metrics import find_metrics
from analysis.look.edited_prompt import EditedPrompt
from analysis.look.rerunning import with_answer


def about_parts(prompt: EditedPrompt, method: str) -> str:
    """Say what an effect is the change in, and what was done to each part."""
    task = with_answer(prompt)
    (metric,) = find_metrics(prompt.store, task, prompt.options.metric)
    answers, foils = (
        " or ".join(
            repr(b"".join(prompt.vocabulary.spellings(ids)).decode(errors="backslashreplace"))
            for ids in side
        )
        for side in task.rows["answers", "foils"].row(0)
    )
    what = f"the margin of {answers} over {foils}" if foils else f"the log-probability of {answers}"
    what = what if metric.name == "margin" else metric.name
    if method == "direct":
        return f"Each effect is what a part itself adds to {what}."
    how = "taken from the counterfactual" if task.has_counterfactuals else "set to zero"
    how = f"taken from {task.versus_name}" if task.versus else how
    kind = "the change" if method == "exact" else "an estimate of the change"
    edited = ", beyond what the edits have already changed" if prompt.edits else ""
    return f"Each effect is {kind} in {what} when a part is {how}{edited}."
