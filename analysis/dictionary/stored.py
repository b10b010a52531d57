"""Find the SAEs in a store, and load their weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from analysis.dictionary.options import TrainOptions
from ingest.model.config import ModelConfig
from ingest.model.corrections import IMPORTED_INPUTS, LOG_PROBABILITIES, READING
from ingest.model.options import ModelOptions
from ingest.model.sites import Site
from store.errors import UserError, unknown
from store.folder import Folder
from store.kinds import Correction, Kind
from store.run import Run

if TYPE_CHECKING:
    import torch

    from analysis.methods.sae import Sae

SAE = Kind(
    "sae",
    (
        LOG_PROBABILITIES,
        Correction(
            "the losses of an SAE in or after the last block left it out",
            lambda spec: (
                spec["site"].startswith("blocks.")
                and Site.of(spec["site"]).blocks_needed == spec["model"]["n_layers"]
            ),
        ),
        IMPORTED_INPUTS,
        *READING,
        Correction(
            "an imported SAE could be a transcoder, read another site, or be centred wrongly",
            lambda spec: "files" in spec,
        ),
        Correction("a few positions with huge norms swamped its training and its scores"),
        Correction(
            "an SAE of the token embeddings read the first residual, which a model may scale",
            lambda spec: "files" in spec and spec["site"] == "blocks.0.hook_resid_pre",
        ),
    ),
    options=TrainOptions,
    unsaved=(ModelOptions, "depths", "site", "transcode", "sparsity", "anneal", "seeds"),
)


class Sites(NamedTuple):
    """Where a dictionary reads, and where it writes. For an SAE they are the same site."""

    reads: Site
    writes: Site


@dataclass(frozen=True)
class StoredSae:
    run: Run
    name: str

    @property
    def row(self) -> dict[str, Any]:
        """Its row of the table `dictionaries`."""
        return self.run.scan("dictionaries").filter(dictionary=self.name).collect().to_dicts()[0]

    @property
    def latents(self) -> int:
        return self.run.facts["shapes"][self.name]["d_sae"]

    @property
    def sites(self) -> Sites:
        """A run whose dictionaries are all SAEs of one site has that site in its spec alone."""
        names = self.run.facts.get("sites", {}).get(self.name) or [self.run.spec["site"]] * 2
        blocks = self.run.spec["model"]["n_layers"]
        return Sites(*(Site.of(name).in_model_of(blocks) for name in names))

    @property
    def transcodes(self) -> bool:
        return self.sites.reads != self.sites.writes

    def load(self) -> "Sae":
        from safetensors.torch import load_file

        from analysis.methods.sae import Sae, SaeConfig

        number = list(self.run.facts["shapes"]).index(self.name)
        sae = Sae(SaeConfig(**self.run.facts["shapes"][self.name]))
        sae.load_state_dict(load_file(self.run.folder / f"sae-{number}.safetensors"))
        return sae.requires_grad_(False)


@lru_cache(maxsize=8)
def on_device(stored: StoredSae, device: "torch.device") -> "Sae":
    """Its weights, loaded once for all shards."""
    return stored.load().to(device)


def in_run(run: Run) -> list[StoredSae]:
    return [StoredSae(run, name) for name in run.facts["shapes"]]


def all_saes(store: Folder) -> list[StoredSae]:
    """Those of real models, oldest first."""
    runs = [run for run in store.current("sae") if run.spec["random_seed"] is None]
    return [stored for run in runs for stored in in_run(run)]


def find_sae(store: Folder, name: str) -> StoredSae:
    by_name = {stored.name: stored for stored in all_saes(store)}
    if name not in by_name:
        raise unknown("SAE", name, by_name)
    return by_name[name]


def find_sae_for(store: Folder, name: str, model_config: ModelConfig) -> StoredSae:
    """An SAE, if it is one of this model, read with or without a BOS token as asked."""
    run, checkpoint = (stored := find_sae(store, name)).run, model_config.checkpoint
    if run.spec["model"]["fingerprint"] != checkpoint.fingerprint:
        raise UserError(
            f"{name} is an SAE of another model, {run.model}. Choose that --model, or an SAE of "
            f"{checkpoint.name}."
        )
    require_same_bos(stored, model_config)
    return stored


def sites_spec(places: Sequence[Sites]) -> dict[str, Any]:
    """The part of a run's spec that says where its dictionaries lie."""
    names = [[site.name for site in sites] for sites in places]
    is_plain = len({name for pair in names for name in pair}) == 1
    return {"site": names[0][0]} | ({} if is_plain else {"sites": names})


def require_same_bos(sae: StoredSae, model_config: ModelConfig) -> None:
    if (bos := sae.run.spec["bos"]) != model_config.bos:
        how, flag = ("with", "--bos") if bos else ("without", "--no-bos")
        raise UserError(f"{sae.name} was stored {how} a BOS token. Give {flag}.")


@dataclass(frozen=True)
class Dictionary:
    """An SAE or a baseline, whose latents are scored against features."""

    name: str
    kind: str
    """sae, or one of the baselines."""
    capture: Run
    site: str
    """Where it reads."""
    weights: StoredSae | Run | None = None
