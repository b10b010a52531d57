"""SAEs of SAELens's registry, which alone records how some of them were trained."""

import logging
import os
import pickle
from importlib.util import find_spec
from unittest.mock import patch

from analysis.dictionary.external import ExternalSae
from analysis.dictionary.formats import from_saelens, reading
from store.errors import UserError, unknown

log = logging.getLogger("residb")

INSTALL = "`pip install sae-lens`"


def registered_as(repository: str, folder: str) -> str | None:
    """RELEASE:ID, if the registry knows more of a folder on the hub than its own files say."""
    if not find_spec("sae_lens"):
        return None
    from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

    for name, release in get_pretrained_saes_directory().items():
        adds = release.conversion_func or release.config_overrides or release.norm_scaling_factor
        for sae_id, path in release.saes_map.items():
            if adds and (release.repo_id, path) == (repository, folder):
                return f"{name}:{sae_id}"
    return None


def warn_if_absent() -> None:
    if not find_spec("sae_lens"):
        log.warning(
            "Some SAELens releases need a centring or scale that only its registry records. "
            "Run %s to have it applied, or give --centre, --scale or --normalize.",
            INSTALL,
        )


def from_registry(name: str) -> ExternalSae:
    """`name` is RELEASE:ID."""
    if not find_spec("sae_lens"):
        raise UserError(f"{name} is no folder, and names in SAELens's registry need it: {INSTALL}.")
    from sae_lens import SAE
    from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

    (release, _, sae_id), releases = name.partition(":"), get_pretrained_saes_directory()
    if release not in releases:
        raise unknown("release", release, releases)
    if sae_id not in releases[release].saes_map:
        raise unknown(f"SAE of {release}", sae_id, releases[release].saes_map)
    with reading(name), patch.dict(os.environ, TORCH_FORCE_WEIGHTS_ONLY_LOAD="1"):
        try:
            sae = SAE.from_pretrained(release, sae_id)
        except pickle.UnpicklingError as error:
            raise UserError(
                f"{name} holds more than weights, and residb never runs a pickle."
            ) from error
        except OSError as error:
            raise UserError(
                f"{name} is not to be had from the Hugging Face hub ({type(error).__name__}). "
                "Check the connection, and your access to its repository."
            ) from error
        return from_saelens(sae.cfg.to_dict(), sae.state_dict())
