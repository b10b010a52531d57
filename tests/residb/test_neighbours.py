"""residb beside a researcher's own files and caches."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest
import torch
from huggingface_hub import constants, errors

import residb
from ingest.model import checkpoint
from ingest.model.language_model import Model
from ingest.model.options import ModelOptions
from ingest.text.vocabulary import Vocabulary
from tests.conftest import save_model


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


def refusing(monkeypatch, cache, error):
    def download(*_, **__):
        raise error

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))


def test_what_transformers_cached_is_enough_offline(tiny, tmp_path, monkeypatch):
    home = tmp_path / "models--owner--cached"
    shutil.copytree(tiny["neox"], snapshot := home / "snapshots" / ("a" * 40))
    (home / "refs").mkdir()
    (home / "refs/main").write_text("a" * 40)
    refusing(monkeypatch, tmp_path, errors.LocalEntryNotFoundError("README.txt is missing"))
    assert checkpoint.locate("owner/cached").folder == snapshot
    assert Vocabulary("owner/cached").size == Vocabulary(tiny["neox"]).size


def test_a_gated_model_says_how_to_log_in(tmp_path, monkeypatch):
    refusing(monkeypatch, tmp_path, errors.GatedRepoError.__new__(errors.GatedRepoError))
    with pytest.raises(residb.UserError, match=r"is gated.*hf auth login"):
        checkpoint.locate("owner/gated")


@pytest.mark.parametrize("seed", [None, 0])
def test_bfloat16_halves_the_experts(tmp_path, seed):
    found = checkpoint.locate(save_model(tmp_path, "mixtral"))
    model = Model(found, ModelOptions(dtype="bfloat16"), seed)
    assert {w.dtype for w in model.bridge.blocks.parameters() if w.dim() == 3} == {torch.bfloat16}
    assert model.predict(torch.tensor([[1, 2, 3]])).isfinite().all()
