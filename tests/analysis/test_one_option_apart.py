"""Two runs that differ in one option stand apart by a column, or one replaces the other aloud."""

import shutil
from dataclasses import fields
from functools import reduce
from typing import Literal, get_args, get_origin, get_type_hints

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import residb
from analysis.experiment.registry import entries
from residb.methods import python_name
from store import catalog
from store.database import connect
from tests.conftest import TASK, save_model, task_rows

TEXT, ON_TASK = {"corpus": "words"}, {"corpus": "task"}
BIGRAMS = TEXT | {"top": 1, "depth": 1}
ERASED = BIGRAMS | {"positives": 30, "retrain_rows": 60}
READ = BIGRAMS | {"windows": 3, "target": " cat"}
PAIRS = {"references": 4, "contexts": 2, "top": 2}
EDITED = ON_TASK | {"at": "last", "randoms": 1}
WRITTEN = {"new_tokens": 2, "temperature": 1.0, "judge": lambda own: [*map(len, own)]}
BUDGET = {"neutral": "words", "neutral_tokens": 8, "max_kl": 9.0}
OTHER_MODEL = "../other-model"
COMMANDS = {
    "behaviour": EDITED | {"ablate": "mlp:1", "to": "counterfactual"},
    "generate": EDITED | WRITTEN | {"add": "vector:mine@1", "norms": 2},
    "patch": ON_TASK | {"over": "mlps", "method": "integrated", "steps": 2, "check": 1},
    "circuit": ON_TASK | {"sizes": 3, "steps": 1, "check": 1, "randoms": 1},
    "interchange": EDITED | {"label": "animal", "depths": 2, "steps": 1},
    "steering": EDITED | BUDGET | {"direction": "vector:mine@1", "norms": 2},
    "probe-labels": ON_TASK | {"label": "animal", "depths": 2, "controls": "none", "folds": 2},
    "heads": ON_TASK,
    "diff": ON_TASK | {"versus_model": OTHER_MODEL, "randoms": 1, "tokens": 100},
    "top": ON_TASK | {"depths": 1, "k": 2},
    "trace": ON_TASK | {"signals": "neuron:1.3"},
    "explain": TEXT | {"signals": "neuron:1.3", "tokens": 1500},
    "capture": ON_TASK | {"depths": 1},
    "usage ablation": ON_TASK | {"signals": "neuron:1.3", "split": "all", "randoms": 1},
    "probe": TEXT | {"top": 1, "depths": 1, "positives": 20, "test_tokens": 300, "pool_tokens": 0},
    "advantage": TEXT | {"top": 2, "gamma": 0.1},
    "geometry": TEXT | {"depth": 2, "equal_positives": 10},
    "simulate": {"vectors": 20, "repeats": 1},
    "pairs": TEXT | PAIRS | {"depths": 1, "controls": "none"},
    "usage pairs": BIGRAMS | PAIRS | {"windows": 2},
    "usage addition": READ | {"norms": 2, "vectors": "logreg", "randoms": 2},
    "usage lens": READ | {"lens_steps": 1, "lens_tokens": 200},
    "usage erasure": ERASED,
    "usage recovery": ERASED | {"tokens": 300},
    "usage loss": ERASED | {"tokens": 200, "randoms": 1},
    "sae score": BIGRAMS | {"controls": "neurons", "tokens": 1500},
}
OTHER_VALUES = {
    "ablate": "mlp:0", "add": "vector:mine@2", "at": "animal", "by": "position",
    "context": "window", "controls": "random-weights", "depths": 1, "direction": "restore",
    "drop_outliers": 3.0, "dtype": "bfloat16", "erase": "label:animal@1", "group_by": "team",
    "into": "mlp:2", "judge": lambda own: [0.5] * len(own), "keep": "mlp:*",
    "knockout": "attention:1", "keys": "animal", "label": "parity", "later": 3, "methods": "mean",
    "metric": "logprob", "name": "mine", "negatives": "mined", "noise": "animal", "norms": 3,
    "over": "heads", "signals": "neuron:1.4", "sizes": 4, "sites": "mlp:1", "sparse": 2,
    "split_column": "part", "sql": "FROM documents WHERE document > 3", "seeds": 1,
    "target": " dog", "through": "mlp:1", "to": "zero", "tokens": 190, "versus_prompt": " we",
    "counts": "words", "test_on": "task", "vectors": "xmeanpos", "pool": "mean", "bos": True,
    "versus_model": "../third-model", "positive": "cat", "fpr": 0.2, "calibrate_on": "words",
}  # fmt: skip
NOT_VARIED = {
    *("scheduler", "dry_run", "device", "out"),  # they change no number
    *("corpus", "model"),  # every view has them, as test_views checks
    *("spread", "bigram", "trigram", "feature", "supported", "site"),  # as top and depth do
    *("probes", "advantage", "run", "sae", "lens", "pairs", "neutral", "edits"),  # inputs, by id
    *("text", "chat_template", "special_tokens"),  # they store nothing
    *("train_values", "test_values", "task", "decimal"),  # they say how a column is read
}  # fmt: skip
MAKERS = {
    "ingest",
    "count",
    "define",
    "mean",
    "sae train",
    "sae import",
    "sae export",
    "train",
    "legal",
    "usage",
}
"""These give what they make a name of its own, or only run other commands."""
OVER_ALL_ROWS = {"interchange_best", "addition_summary", "circuit_margins"}
"""These views sum up all the rows of another, or list every run, and so rightly change."""
IN_EVERY_RUN = ("behaviour", "patch", "circuit", "probe-labels", "trace", "usage ablation")
"""The other commands take five minutes together, and so are left to `make test-long`."""
OF_THE_ROW = {"norm", "size", "seed"}


def other_value(name, hint, own):
    """Another value of an option, which the test must have for every option that is added."""
    if isinstance(own, bool):
        return not own
    if isinstance(own, int | float) and hint in (int, float, int | None):
        return own + 1 if isinstance(own, int) else own * 0.75 + 0.01
    if get_origin(hint) is Literal:
        return next(value for value in get_args(hint) if value != own)
    if name == "method":
        return "attribution" if own == "integrated" else "mean-difference"
    return 2 if name == "depths" and own == 1 else OTHER_VALUES[name]


def call(store, command, options):
    options = dict(options)
    given = [options.pop("signals")] if "signals" in options else []
    reduce(getattr, map(python_name, command.split()), store)(*given, **options)


@pytest.fixture(scope="session")
def prepared(counted, tiny, tmp_path_factory):
    store = residb.open(shutil.copytree(counted.folder.path, tmp_path_factory.mktemp("o") / "s"))
    part = pl.Series(["train", "train", "test"] * 10)
    rows = task_rows(30).with_columns(parity=pl.col("team") % 2, part=part)
    store.ingest(rows, **TASK, spans="animal", corpus="task", model=tiny["neox"])
    store.put("mine", np.random.default_rng(0).standard_normal(48))
    for seed, name in enumerate((OTHER_MODEL, OTHER_VALUES["versus_model"])):
        save_model((store.folder.path / name).resolve(), "neox", seed=seed)
    return store


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(name, marks=[] if name in IN_EVERY_RUN else pytest.mark.long)
        for name in COMMANDS
    ],
)
def test_no_option_mixes_or_loses_rows_in_silence(prepared, command, tmp_path, caplog, monkeypatch):
    base = COMMANDS[command]
    monkeypatch.chdir(prepared.folder.path)
    store = residb.open(shutil.copytree(prepared.folder.path, tmp_path / "base"))
    if command == "geometry":
        store.probe(top=4, depths=2, **TEXT)
    if command == "sae score":
        store.sae("train", depth=1, latents=16, sparsity=3, tokens=1280, batch=64, **TEXT)
    known = {run.id for run in store.folder.runs()}
    call(store, command, base)
    made = [run for run in store.folder.runs() if run.id not in known and not run.supporting]
    tables = {path.name.removesuffix(".lance") for run in made for path in run.folder.iterdir()}
    before = rows_of(store, [v for v in catalog.views() if tables & catalog.stored_tables(v)])
    before = {
        view: rows
        for view, rows in before.items()
        if len(rows) and "run" in rows and view not in OVER_ALL_ROWS
    }
    assert before
    options = entries()[command].load().options
    hints, faults, compared = get_type_hints(options), [], 0
    for field in (own for own in fields(options) if own.name not in NOT_VARIED):
        value = other_value(field.name, hints[field.name], base.get(field.name, field.default))
        other = residb.open(shutil.copytree(store.folder.path, tmp_path / field.name))
        caplog.clear()
        try:
            call(other, command, base | {field.name: value})
        except residb.UserError:
            continue  # it does not go with the other options
        compared += 1
        if "--run" not in caplog.text:
            for view, after in rows_of(other, before).items():
                if fault := fault_of(before[view], after):
                    faults.append((field.name, view, fault))
    assert compared > 1
    assert not faults, str(faults)


def rows_of(store, views):
    with connect(store.folder) as database:
        return {view: database.rows(f"FROM {view}") for view in views}


def fault_of(before, after):
    """Say whether rows went or changed, or whether new ones differ from them only in figures."""
    figures = cs.float() - cs.by_name(OF_THE_ROW, require_all=False)
    # These number a row within its run, or are widened for the number of rows to choose from.
    relative = cs.matches("^(run|row|slot|choices|chosen_.*)$") | (
        cs.matches("^sample$") & cs.string()
    )
    shown = ~relative & ~cs.nested()
    old, new = (
        rows.select(shown).with_columns(cs.float().round(3)).unique() for rows in (before, after)
    )
    if len(old.join(new, old.columns, how="anti", nulls_equal=True)):
        return "lost"
    old_names, new_names = (rows.drop(figures) for rows in (old, new))
    if len(new_names.join(old_names, old_names.columns, how="semi", nulls_equal=True)) > len(old):
        return "mixed"
    return None


def test_every_experiment_is_varied():
    experiments = {name for name, entry in entries().items() if entry.is_experiment}
    assert not (left := experiments - {*COMMANDS} - MAKERS), str(left)
