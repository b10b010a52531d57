"""Find pythia-70m's German neuron, and ablate it. docs/german-neuron.md has the same steps."""

from page import FIGURES, PILE, ROOT, claim, open_store, query, table

store = open_store("german")
store.ingest(PILE, model="EleutherAI/pythia-70m", length=256)
store.define("text", sql=(ROOT / "docs/languages.sql").read_text("utf-8"))
label = """SELECT sequence, position, feature = 'text/German' AS value FROM defined_positions
    WHERE feature IN ('text/German', 'text/English') AND position % 4 = 3"""
scores = store.probe_labels("german", sql=label, sites="mlp", sparse=1, folds=3, bos=True)
depth, f1 = scores.sort("f1")["depth", "f1"].row(-1)
neuron = (
    f"neuron:{depth}.{store.sql('SELECT unit FROM label_units WHERE depth = ?', [depth]).item()}"
)

chosen = {"sql": "SELECT sequence FROM defined_positions", "bos": True}
store.trace(neuron, **chosen)
english = store.sql("""SELECT round(avg(value), 2) FROM signals
    JOIN defined_positions USING (sequence, position) WHERE feature = 'text/English'""")
store.usage.ablation(neuron, to=english.item(), split="all", **chosen)

table("german", costs := query(store, "german"))
cost = dict(costs["Text", "Change in loss"].rows())
claim("One neuron", f"{neuron}, F1 {f1:.2f}", abs(f1 - 0.97) <= 0.1, "It is within 0.1")
claim(
    "Ablating it",
    f"{cost['German']:.3f}, {cost['English']:.3f}",
    abs(cost["German"] - 0.34) <= 0.1 and abs(cost["English"]) < 0.01,
    "German is within 0.1, and English under 0.01",
)
store.chart("signal_distribution", out=FIGURES / "german_neuron.png")
