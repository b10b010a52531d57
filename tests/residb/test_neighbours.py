"""residb beside a researcher's own files and caches."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
from huggingface_hub import constants, errors

import residb
from ingest.model import checkpoint
from ingest.model.language_model import Model
from ingest.model.options import ModelOptions
from ingest.text.vocabulary import Vocabulary
from tests.conftest import TASK, plain_model, predict, save_model, task_rows


def run(folder, files, script="main.py"):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content)
    env = os.environ | {"PYTHONPATH": str(Path(residb.__file__).parents[1])}
    return subprocess.run(
        [sys.executable, script], cwd=folder, env=env, capture_output=True, text=True
    )


@pytest.mark.parametrize("first", ["", "import residb\n"])
def test_a_users_folder_stays_importable(tmp_path, first):
    main = first + "from analysis import mine\nimport residb, analysis.methods\nprint(mine.X)"
    done = run(tmp_path, {"analysis/mine.py": "X = 5", "analysis/report.py": "", "main.py": main})
    assert done.stdout == "5\n"
    (line,) = done.stderr.splitlines()
    assert f"hides {tmp_path / 'analysis/report.py'}. Rename it" in line


def test_a_script_may_have_one_of_our_names(tmp_path):
    script = "import residb, analysis.methods, ingest.model\nprint(residb.UserError.__name__)"
    assert run(tmp_path, {"analysis.py": script}, "analysis.py").stdout == "UserError\n"


@pytest.mark.parametrize("name", ["store.py", "ingest/__init__.py"])
def test_a_real_clash_names_the_file_and_the_way_out(tmp_path, name):
    last = run(tmp_path, {name: "", "main.py": "import residb"}).stderr.splitlines()[-1]
    assert last.startswith(f"ImportError: {tmp_path / name} hides residb's own package")
    assert "Rename" in last


def refusing(monkeypatch, error):
    def download(*_, **__):
        raise error

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)


def test_what_transformers_cached_is_enough_offline(tiny, tmp_path, monkeypatch):
    home = tmp_path / "models--owner--cached"
    shutil.copytree(tiny["neox"], snapshot := home / "snapshots" / ("a" * 40))
    (home / "refs").mkdir()
    (home / "refs/main").write_text("a" * 40)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert checkpoint.locate("owner/cached").folder == snapshot
    assert Vocabulary("owner/cached").size == Vocabulary(tiny["neox"]).size


def test_a_sharded_model_comes_from_a_hub_that_lists_no_files(tiny, tmp_path, monkeypatch):
    served, snapshot = tmp_path / "served", tmp_path / ("b" * 40)
    plain_model(tiny["neox"]).save_pretrained(served, max_shard_size="100KB")
    shutil.copy(f"{tiny['neox']}/tokenizer.json", served)
    snapshot.mkdir()

    def download(_, file, **__):
        if not (served / file).exists():
            raise errors.LocalEntryNotFoundError(file)
        return shutil.copy(served / file, snapshot)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", None)
    assert len([*served.glob("model-*")]) > 1
    store = residb.open(tmp_path / "store")
    margins = []
    for model in ("owner/sharded", tiny["neox"]):
        store.ingest(task_rows(4), model=model, **TASK)
        margins.append(store.behaviour(model=model)["margin"][0])
    assert margins[0] == margins[1]


def answered(status):
    response = SimpleNamespace(status_code=status, headers={}, request=None)
    return errors.HfHubHTTPError(str(status), response=response)


@pytest.mark.parametrize("status", [401, 404, 503])
def test_only_an_answer_about_the_file_shows_that_it_is_absent(tiny, tmp_path, monkeypatch, status):
    home = tmp_path / f"models--owner--m{status}"
    shutil.copytree(tiny["neox"], snapshot := home / "snapshots" / ("a" * 40))
    (snapshot / "generation_config.json").unlink()
    (home / "refs").mkdir()
    (home / "refs/main").write_text("a" * 40)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))

    def download(_, file, **__):
        if (snapshot / file).exists():
            return snapshot / file
        if status == 401:
            raise answered(status)
        raise errors.LocalEntryNotFoundError(file) from answered(status)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    if status == 503:
        with pytest.raises(residb.UserError, match="503"):
            checkpoint.locate(f"owner/m{status}")
    else:
        assert checkpoint.locate(f"owner/m{status}").folder == snapshot


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (errors.GatedRepoError.__new__(errors.GatedRepoError), r"is gated.*hf auth login"),
        (OSError(errno.ENOSPC, "No space left on device"), "No space left.*HF_HOME"),
        (errors.LocalEntryNotFoundError("the network is down"), "the network is down"),
    ],
)
def test_a_failed_download_names_its_cause(monkeypatch, error, cause):
    refusing(monkeypatch, error)
    with pytest.raises(residb.UserError, match=cause):
        checkpoint.locate("owner/failing")


@pytest.mark.parametrize("seed", [None, 0])
def test_bfloat16_halves_the_experts(tmp_path, seed):
    found = checkpoint.locate(save_model(tmp_path, "mixtral"))
    model = Model(found, ModelOptions(dtype="bfloat16"), seed)
    assert {w.dtype for w in model.bridge.blocks.parameters() if w.dim() == 3} == {torch.bfloat16}
    assert predict(model, torch.tensor([[1, 2, 3]])).isfinite().all()
