import shutil

import polars as pl
import pytest
import torch

import residb
from analysis.usage.lens_training import load_lens
from analysis.usage.tuned_lens import new_lens
from tests.conftest import plain_model
from tests.ingest.model.test_model import load


@pytest.mark.parametrize(
    ("name", "body", "norm"),
    [("neox", "gpt_neox", "final_layer_norm"), ("gpt2", "transformer", "ln_f")],
)
def test_an_untrained_lens_is_the_logit_lens(tiny, name, body, norm):
    plain, hidden = plain_model(tiny[name]), torch.linspace(-2, 3, 96).reshape(2, 48).sin()
    expected = plain.get_output_embeddings()(getattr(getattr(plain, body), norm)(hidden))
    torch.testing.assert_close(new_lens(load(tiny[name]))(hidden, 1), expected)


def test_training_lowers_held_out_kl(study):
    quality = study.sql("FROM lens_quality")
    assert quality["depth"].sort().to_list() == [0, 1, 2]
    assert (quality["tuned_kl"] < 0.9 * quality["logit_kl"]).all()


def test_a_lens_of_fewer_depths_gives_the_same_numbers_there(study, tmp_path):
    store = residb.open(shutil.copytree(study.folder.path, tmp_path / "store"))
    rows = store.usage("lens", top=6, depth=1, windows=10, lens_steps=40, lens_tokens=5000, later=0)
    whole = study.sql("FROM lens_summary WHERE read_depth IN (1, 3) ORDER BY read_depth")
    assert rows["read_depth"].to_list() == [1, 3]
    assert rows["median_ratio"].to_list() == pytest.approx(
        whole["median_ratio"].to_list(), abs=1e-3
    )


def test_trajectories_equal_a_hook_on_hugging_face(study, tiny):
    effect = study.sql("FROM lens_effects WHERE read_depth = 3 ORDER BY feature").row(0, named=True)
    run = study.folder.get(effect["run"])
    feature = {"feature": effect["feature"]}
    target = run.read("usage_features").filter(**feature)["target"].item()
    direction = study.sql("FROM directions", run=run.inputs["probes"]).filter(**feature)
    u = torch.nn.functional.normalize(direction["vector"][0].to_torch(), dim=0)
    positives = study.sql(
        "SELECT x.* FROM activations x JOIN stored.probing_rows p USING (row) "
        "JOIN stored.features USING (slot) "
        "WHERE feature = ? AND depth = 1 AND role = 'positive' AND p.split = 'train'",
        [effect["feature"]],
        run=run.inputs["probes"],
    )
    level = (torch.tensor(study.vectors(positives)) @ u).max()

    rows = study.sql(
        "SELECT t.*, tokens[position - 20:position + 1] AS read "
        "FROM stored.trajectories t JOIN sequences USING (sequence)",
        run=run.id,
    ).filter(**feature)
    plain = plain_model(tiny["neox"])
    lens = load_lens(study.folder.get(run.inputs["lens"]), load(tiny["neox"]))

    def set_component(_, inputs):
        x = inputs[0].clone()
        x[:, -1] += (level - x[:, -1] @ u)[:, None] * u
        return (x,)

    intervened = rows.filter(condition="intervened")
    with plain.gpt_neox.layers[1].register_forward_pre_hook(set_component):
        windows = torch.tensor(intervened.filter(read_depth=3)["read"].to_list())
        output = plain(windows, output_hidden_states=True)
    for depth, logits in ((3, output.logits[:, -1]), (2, lens(output.hidden_states[2][:, -1], 2))):
        found = intervened.filter(read_depth=depth)["logprob"].to_torch().float()
        torch.testing.assert_close(found, logits.log_softmax(-1)[:, target], atol=1e-3, rtol=0)

    means = dict(rows.filter(read_depth=3).group_by("condition").agg(pl.mean("logprob")).rows())
    gaps = [means[condition] - means["2-negative"] for condition in ("intervened", "positive")]
    assert effect["ratio"] == effect["output_ratio"] == pytest.approx(gaps[0] / gaps[1])
    upstream = study.sql("SELECT max(abs(delta_intervened)) FROM lens_effects WHERE read_depth = 0")
    assert upstream.item() < 1e-9


def test_a_saved_lens_loads_and_another_models_is_refused(store, study, tiny, tmp_path):
    load_lens(study.folder.current("tuned_lens")[0], load(tiny["neox"])).save(tmp_path / "own")
    new_lens(load(tiny["gpt2"])).save(tmp_path / "other")
    with pytest.raises(residb.UserError, match=r"was made for .*gpt2"):
        store.usage("lens", top=4, windows=6, target=" cat", lens=tmp_path / "other")
    store.usage("lens", top=4, windows=6, target=" cat", lens=tmp_path / "own")
    query = "SELECT tuned_kl FROM lens_quality ORDER BY depth"
    assert store.sql(query)["tuned_kl"].to_list() == pytest.approx(
        study.sql(query)["tuned_kl"].to_list(), rel=1e-3
    )


def test_with_no_experiment_named_all_of_them_run(cli, store):
    status, out, err = cli("usage", "--top", 3, "--store", store.folder.path, "--format", "csv")
    assert status == 0
    ran = {line.split(",")[0] for line in out.splitlines()[1:]}
    assert ran == {"addition", "erasure", "recovery", "lens", "loss"}
    assert "lens_trajectories" in err
