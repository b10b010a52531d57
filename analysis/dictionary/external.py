"""An SAE that was read from someone else's files, and is not yet fitted to a model."""

from dataclasses import dataclass

from analysis.methods.sae import Sae


@dataclass(frozen=True)
class ExternalSae:
    """An SAE, and what its files say of where it belongs."""

    sae: Sae
    site: str | None = None
    model: str | None = None
    bos: bool | None = None
    block: int | None = None
    """The block that it reads, if its files say that much but not the site."""
    processing: frozenset[str] = frozenset()
    """The changes to the weights of the model that it was trained on."""
    is_centred_by_user: bool = False
    writes: str | None = None
    """The site whose activations a transcoder predicts."""
