"""Interchange on three of CausalGym's tasks (Arora et al., 2024), in pythia-70m."""

from page import DATA, FIGURES, claim, listed, open_store, query, table

TASKS = {
    "filler_gap_obj": ("{prefix} {gap} the {np1} {verb}", "gap"),
    "npi_any_subj_relc": ("{det1} {np} that {rc_verb} {det2} {rc_obj} has {matrix_v}", "det1"),
    "agr_gender": ("{name} {completion} because", "name"),
}
"""Each one's template, and the field that its counterfactual changes."""

store = open_store("causalgym")
for task, (template, changed) in TASKS.items():
    store.ingest(
        DATA / f"tasks/causalgym_{task}.csv",
        model="EleutherAI/pythia-70m",
        corpus=task,
        template=template,
        counterfactual_template=template.replace(f"{{{changed}}}", f"{{other_{changed}}}"),
        answer="answer",
        foil="foil",
    )
    store.interchange("kind", corpus=task, split_column="split", bos=True, randoms=2)
table("causalgym", scores := query(store, "causalgym"))
for method, published in (("DAS", [9.54, 6.65]), ("Probe", [4.02, 1.77])):
    ours = scores.filter(scores["Task"] != "agr_gender")[method]
    is_near = all(abs(own / theirs - 1) <= 0.2 for own, theirs in zip(ours, published, strict=True))
    claim(f"CausalGym: {method}", listed(ours), is_near, "Each is within a fifth")
for chart in ("interchange", "represented_and_used"):
    store.chart(chart, corpus="filler_gap_obj", out=FIGURES / f"{chart}.png")
