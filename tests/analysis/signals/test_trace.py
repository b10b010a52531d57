import json
import pickle

import numpy as np
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose
from safetensors.torch import save_file

import residb
from analysis.signals.vector_files import read_vector
from tests.conftest import save_model, snapshot

pytestmark = pytest.mark.usefixtures("on_each_device")


def expected(case, tokens):
    logprobs, found = case.run(tokens)
    named = {case.names[kind]: case.value(kind, x) for kind, x in found.items()}
    return named | {"loss": case.losses(tokens), "entropy": -(logprobs.exp() * logprobs).sum(1)}


def test_every_signal_is_what_hooks_on_the_plain_model_give(case, tmp_path):
    store = case.copy(tmp_path)
    printed = store.trace("loss", "entropy", *case.names.values(), bos=case.bos)
    assert len(store.folder.current("trace")[0].paths("signal_values")) > 3
    rows = store.sql("FROM signals ORDER BY position").partition_by(
        "signal", "sequence", as_dict=True
    )
    for sequence, tokens in case.sequences["sequence", "tokens"].iter_rows():
        for name, values in expected(case, tokens).items():
            found = rows.pop((name, sequence), pl.DataFrame({"position": [], "value": []}))
            assert found["position"].to_list() == list(range(len(values)))
            assert_allclose(found["value"].to_list(), values, atol=2e-4, err_msg=name)
    assert not rows
    assert printed["sd"].min() > 0


def test_typed_text_gives_the_same_values_and_stores_nothing(case):
    before = snapshot(case.store.folder.path)
    rows = case.store.trace(
        "loss", "entropy", *case.names.values(), text=" the cat sat on", bos=case.bos
    )
    assert rows["text"].to_list() == [" the", " cat", " sat", " on"]
    assert rows["loss"][-1] is None
    for name, values in expected(case, rows["token"]).items():
        assert_allclose(rows[name].drop_nulls(), values, atol=2e-4)
    assert snapshot(case.store.folder.path) == before


def test_a_page_needs_no_store_and_keeps_text_as_text(cli, tiny, tmp_path):
    text, page = "<img src=x> café &amp; 猫", tmp_path / "page.html"
    line = ["trace", "loss", "--text", text, "--model", tiny["neox"], "--store", tmp_path / "none"]
    assert cli(*line, "--out", page)[0] == 0
    written = page.read_text(encoding="utf-8")
    assert "<img" not in written
    data = json.loads(written.partition('id="data">')[2].partition("</script>")[0])
    assert "".join(data["pieces"]) == text
    assert not (tmp_path / "none").exists()


def test_traces_add_up_unless_the_name_has_come_to_mean_something_else(store, tmp_path):
    name, count = (
        f"vector:{tmp_path / 'v.npy'}@1",
        "SELECT DISTINCT split FROM signals JOIN positions USING (sequence, position) ORDER BY 1",
    )
    np.save(tmp_path / "v.npy", np.ones(48))
    for split in ("test", "validation"):
        store.trace(name, split=split)
    assert store.sql(count)["split"].to_list() == ["test", "validation"]
    store.explain(name, tokens=3000)
    assert store.sql(count)["split"].to_list() == ["test", "validation"]
    np.save(tmp_path / "v.npy", np.arange(48))
    store.trace(name, split="test")
    assert store.sql(count)["split"].to_list() == ["test"]


def test_tracing_one_signal_leaves_the_others_as_they_are(store):
    neuron = "SELECT sum(value) FROM signals WHERE signal = 'neuron:1.5'"
    store.trace("unit:0@0", "neuron:1.5", tokens=300)
    store.trace("neuron:1.5", tokens=300)
    assert len(store.folder.current("trace")) == 1
    plain = store.sql(neuron).item()
    store.trace("neuron:1.5", tokens=300, bos=True)
    with_bos = store.sql(neuron).item()
    store.trace("unit:0@0", tokens=300)
    assert store.sql(neuron).item() == pytest.approx(with_bos) != plain


def test_a_query_and_a_number_of_tokens_choose_whole_sequences(store):
    read = "SELECT sequence, count(*) AS n FROM signals GROUP BY 1 ORDER BY 1"
    store.trace("unit:0@0", sql="FROM sequences WHERE subset = 'set1';", tokens=500)
    rows = store.sql(f"FROM ({read}) JOIN sequences USING (sequence)")
    assert set(rows["subset"]) == {"set1"}
    assert (rows["n"] == rows["tokens"].list.len()).all()
    assert 500 <= rows["n"].sum() < 564


def test_a_probe_or_sae_of_another_model_is_refused(cases, tmp_path):
    case, other = cases[False], save_model(tmp_path / "other", "neox", seed=8)
    for kind in ("probe", "latent"):
        with pytest.raises(residb.UserError, match="another model"):
            case.store.trace(case.names[kind], model=other)
        with pytest.raises(residb.UserError, match=r"--(no-)?bos"):
            case.store.trace(case.names[kind], bos=True)
    with pytest.raises(residb.UserError, match="from 0 to 11"):
        case.store.trace(f"latent:{case.sae}.12")


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the pickle was loaded",)


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("v.npy", lambda path: np.save(path, np.ones(47)), "47 numbers"),
        ("v.npy", lambda path: np.save(path, np.full(48, np.nan)), "NaN"),
        ("v.npy", lambda path: np.save(path, np.ones((2, 2, 48))), "matrix"),
        ("v.npy", lambda path: np.save(path, np.array([Trap()])), "pickle"),
        ("v.npy", lambda path: path.write_bytes(pickle.dumps(Trap())), "pickle"),
        ("v.npy", lambda path: path.touch(), "damaged"),
        ("v.pt", lambda path: torch.save(Trap(), path), "pickle"),
        ("v.safetensors", lambda path: torch.save(Trap(), path), "no safetensors"),
    ],
)
def test_a_bad_vector_file_is_refused(counted, tmp_path, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(residb.UserError, match=cause):
        counted.trace(f"vector:{tmp_path / name}@1")


def test_a_vector_may_have_any_real_type_and_spare_axes(tmp_path):
    np.save(tmp_path / "v.npy", np.arange(5, dtype=">f8")[None])
    save_file({"any": torch.arange(5).bfloat16()[:, None]}, tmp_path / "v.safetensors")
    for path in tmp_path.iterdir():
        assert read_vector(str(path)).tolist() == [0, 1, 2, 3, 4]


def test_captured_positions_have_the_models_vectors_and_can_be_searched(case, tmp_path):
    store, query = case.copy(tmp_path), "FROM positions WHERE text = ' a' OR position = 0"
    run = store.capture(depths=2, sites="blocks.1.mlp.hook_post", sql=query, bos=case.bos)["run"][0]
    wanted = store.sql(f"SELECT sequence, position {query} ORDER BY ALL").rows()
    found = {s: case.run(tokens)[1] for s, tokens in case.sequences["sequence", "tokens"].rows()}
    for depth, kind in ((1, "neuron"), (2, "probe")):
        rows = store.sql(f"FROM activations WHERE depth = {depth} ORDER BY row", run=run)
        assert rows["sequence", "position"].rows() == wanted
        x = torch.stack([found[sequence][kind][position] for sequence, position in wanted])
        assert_allclose(store.vectors(rows), x, rtol=2e-3, atol=1e-4)
    at = next(number for number, (_, position) in enumerate(wanted) if position > 5)
    nearest = torch.cosine_similarity(x, x[at]).topk(4).indices[1:]
    similar = store.similar(at=wanted[at], depth=2, k=3)
    assert similar["sequence", "position"].rows() == [wanted[number] for number in nearest]
    first = store.similar(at=wanted[0], depth=2, k=1).row(0, named=True)
    assert (first["position"], first["before"], first["a_text"]) == (0, "", "")
