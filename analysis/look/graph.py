"""The view graph: what it explains on a typed prompt, and its forms for a page and a file."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from analysis.graphs.attribution import MOST_UNITS, Outputs, attribution_graph
from analysis.graphs.checking import checked_units
from analysis.graphs.cuts import Linearised
from analysis.graphs.neuronpedia import for_neuronpedia
from analysis.graphs.unit_sets import find_unit_sets, why_no_edges
from analysis.interventions.metrics import find_metrics, prompts_for
from analysis.look.edited_prompt import EditedPrompt
from analysis.look.reading import next_tokens
from analysis.look.rerunning import with_answer
from analysis.tasks.documents import Prompts
from ingest.model.engine.readouts import Reading, Readout
from store.errors import UserError, require_at_most
from store.escaping import printable, visible

USUAL_UNITS = 2000
MOST_LOGITS, LOGITS_PROBABILITY = 10, 0.95
DRAWN_NODES, DRAWN_EDGES = 400, 6
"""A page has at most so many nodes, and so many of the largest edges into and out of each."""
NODE_COLUMNS = (
    "component",
    "position",
    "kind",
    "depth",
    "activation",
    "attribution",
    "influence",
    "cumulative",
)


class PromptGraph:
    """A prompt's attribution graph under its edits.

    Args:
        prompt: The prompt.
        saes: The dictionaries whose latents are its units. With none, they are the neurons.
        most: The most units whose edges are found, or None for an unpruned graph of all that fire.
    """

    def __init__(self, prompt: EditedPrompt, saes: Sequence[str], most: int | None) -> None:
        require_at_most(MOST_UNITS, k=most or 0)
        unit_sets = find_unit_sets(prompt.store, prompt.config, saes)
        if reason := why_no_edges(prompt.config, unit_sets):
            raise UserError(f"{reason} Use --show parts --of neurons --method attribution.")
        is_paired = any(edit.reads_counterfactual for edit in prompt.edits)
        explain = _of_metric if prompt.options.answer or prompt.options.metric else _of_logits
        prompts, self._outputs = explain(prompt, is_paired)
        self.prompt, self._linearised = prompt, Linearised(prompts, unit_sets, prompt.edits)
        whole = attribution_graph(self._linearised, self._outputs, most)
        self.graph = whole if most is None else whole.pruned()

    @cached_property
    def checks(self) -> pl.DataFrame:
        return checked_units(self.graph, self._linearised, self._outputs, self.prompt.options.seed)

    @cached_property
    def nodes(self) -> pl.DataFrame:
        """The nodes, with the `estimate` and the `exact` effect of those that were checked."""
        rows = self.graph.node_rows().select(NODE_COLUMNS)
        return rows.join(self.checks, ["component", "position"], "left", maintain_order="left")

    @cached_property
    def summary(self) -> dict[str, Any]:
        correlation = self.checks.select(pl.corr("estimate", "exact").fill_nan(None)).item()
        return {
            "nodes": len(self.nodes),
            "edges": int(np.count_nonzero(self.graph.weights)),
            "covered": self.graph.covered,
            "from_tokens": self.graph.from_tokens,
            "checked": len(self.checks),
            "correlation": correlation,
        }

    @property
    def about(self) -> str:
        """Say how much of the model the graph holds, and how well it passes its check."""
        figures, has_errors = self.summary, self._linearised.unit_sets[0].sae
        kind = "latents" if has_errors else "neurons"
        computed = len(self.graph.targets) - len(self._outputs.names)
        sentences = [
            f"The graph has {figures['nodes']:,} nodes and {figures['edges']:,} edges.",
            f"It was made from {computed:,} {kind} at single positions, which hold "
            f"{figures['covered']:.0%} of all {kind}' attribution.",
        ]
        if has_errors and figures["from_tokens"] is not None:
            sentences.append(
                f"{figures['from_tokens']:.0%} of the influence starts at tokens, not at errors."
            )
        if figures["correlation"] is not None:
            sentences.append(
                f"Of {figures['checked']} {kind} that were ablated, the estimated and the exact "
                f"effects have a correlation of {figures['correlation']:.2f}."
            )
        return " ".join(sentences)

    @cached_property
    def labels(self) -> dict[str, str]:
        """The text of each logit's token, by the logit's name."""
        outputs = self._outputs
        ids = [token for token in outputs.tokens if token is not None]
        return dict(zip(outputs.names, self.prompt.texts(ids)["text"], strict=False))

    def for_pictures(self) -> dict[str, Any]:
        """Give the strongest nodes, and their largest edges as [source, target, weight]."""
        graph, rows = self.graph, self.graph.node_rows().head(DRAWN_NODES)
        numbers = rows["node"].to_numpy()
        has_inputs = np.isin(numbers, graph.targets)
        weights = np.zeros((len(rows), len(rows)))
        weights[has_inputs] = graph.weights[np.searchsorted(graph.targets, numbers[has_inputs])][
            :, numbers
        ]
        ranks = [(-np.abs(weights)).argsort(axis).argsort(axis) for axis in (0, 1)]
        targets, sources = np.nonzero(weights * (np.minimum(*ranks) < DRAWN_EDGES))
        labels = {name: visible(text) for name, text in self.labels.items()}
        nodes = rows.select(
            *("component", "position", "kind", "depth", "level"),
            pl.col("activation", "attribution", "influence", "cumulative").round_sig_figs(4),
            label=pl.col("component").replace(labels).map_elements(printable, pl.String),
        )
        sizes = pl.Series(weights[targets, sources]).round_sig_figs(4)
        edges = pl.DataFrame({"source": sources, "target": targets, "weight": sizes})
        return {"nodes": nodes.to_dicts(), "edges": edges.rows(), "about": self.about}

    def for_neuronpedia(self) -> dict[str, Any]:
        prompt = self.prompt
        added = [prompt.model.bos or 0] * -min(0, *self.graph.nodes["position"])
        tokens = prompt.texts([*added, *prompt.tokens])["text"].to_list()
        weights = dict(zip(self._outputs.names, self._outputs.weights, strict=True))
        labels = {
            name: f'Output "{text}" (p={weights[name]:.3f})' for name, text in self.labels.items()
        }
        return for_neuronpedia(
            self.graph, prompt.config.checkpoint.name, prompt.options.prompt, tokens, labels
        )


def _of_logits(prompt: EditedPrompt, is_paired: bool) -> tuple[Prompts, Outputs]:
    """Explain the likeliest next tokens, each less the vocabulary's mean."""
    likeliest = next_tokens(prompt, MOST_LOGITS).head(MOST_LOGITS)
    likeliest = likeliest.filter(pl.col("prob").cum_sum() - pl.col("prob") < LOGITS_PROBABILITY)
    model, tokens = prompt.model, likeliest["token"].to_numpy()

    def reduce(reading: Reading) -> Any:
        return model.unembedding.centred(reading.at(model.final), reading.cells.constant(tokens))

    names, weights = [f"logit:{token}" for token in tokens], likeliest["prob"].to_numpy()
    outputs = Outputs(Readout([model.final], reduce), names, weights, tokens.tolist())
    return Prompts(prompt.ready, prompt.task.rows, is_paired=is_paired), outputs


def _of_metric(prompt: EditedPrompt, is_paired: bool) -> tuple[Prompts, Outputs]:
    task = with_answer(prompt)
    metric, *others = find_metrics(prompt.store, task, prompt.options.metric)
    if others:
        raise UserError("A graph explains one metric. Name one.")
    if metric.smooth_twin or (metric.name == "kl" and not prompt.edits):
        raise UserError(
            f"{metric.name} has no gradient here. Use --metric {metric.smooth_twin or 'logprob'}."
        )
    prompts = prompts_for(task, task.rows, [metric], is_paired=is_paired)
    if prompts.trees[0].tokens:
        raise UserError(
            "A graph explains one next token, and an answer or a foil has several. Give only the "
            "first token of each."
        )
    return prompts, Outputs(
        metric.readout(prompt.model, prompts), [metric.name], np.ones(1), [None]
    )
