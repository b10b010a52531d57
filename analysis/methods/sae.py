"""Sparse dictionaries as functions: x to latents f, and f to an output.

An SAE's output is x̂, its reconstruction of x. A transcoder's is what an MLP makes of x.
"""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor, nn

BIASES = {
    "standard": ("b_enc",),
    "gated": ("b_gate", "b_mag", "r_mag"),
    "topk": ("b_enc",),
    "groupmax": ("b_enc",),
    "jumprelu": ("b_enc", "threshold"),
}
"""Each architecture's tensors with one number for a latent, by their names in SAELens."""
NORMALISATIONS = ("none", "constant_norm_rescale", "layer_norm")
_ALL = slice(None)


@dataclass(frozen=True)
class SaeConfig:
    architecture: str
    d_in: int
    d_sae: int
    k: int | None = None
    apply_b_dec_to_input: bool = True
    normalize_activations: str = "none"
    rescale_acts_by_decoder_norm: bool = False
    centre: bool = False
    """It was trained on a model whose weights were changed to write vectors of mean 0."""
    most_norm: float | None = None
    """If it was trained only on vectors up to this norm, no latent fires on a longer one."""
    transcodes: bool = False
    has_skip: bool = False
    """Whether a transcoder adds x·W_skipᵀ to its output."""

    @property
    def settings(self) -> dict[str, Any]:
        """The fields that a file of weights may set. An SAE has none of a transcoder's."""
        left_out = ["most_norm"] if self.transcodes else ["most_norm", "transcodes", "has_skip"]
        return {key: value for key, value in asdict(self).items() if key not in left_out}


class Sae(nn.Module):
    def __init__(self, shape: SaeConfig) -> None:
        super().__init__()
        self.shape = shape
        self.W_enc = nn.Parameter(torch.zeros(shape.d_in, shape.d_sae))
        self.W_dec = nn.Parameter(torch.zeros(shape.d_sae, shape.d_in))
        self.b_dec = nn.Parameter(torch.zeros(shape.d_in))
        for name in BIASES[shape.architecture]:
            self.register_parameter(name, nn.Parameter(torch.zeros(shape.d_sae)))
        if shape.has_skip:
            self.W_skip = nn.Parameter(torch.zeros(shape.d_in, shape.d_in))

    def encode(self, x: Tensor) -> Tensor:
        """[..., d_in] -> [..., d_sae]"""
        shift, scale = self.normaliser(x)
        return self._silenced(self.activate(self.project((x - shift) / scale)), x)

    def encode_some(self, x: Tensor, latents: Tensor) -> Tensor:
        """[..., d_in] -> [..., latent]. Only where latents compete does it compute the others."""
        if self.shape.k and self.shape.architecture in ("topk", "groupmax"):
            return self.encode(x)[..., latents]
        shift, scale = self.normaliser(x)
        return self._silenced(self.activate(self.project((x - shift) / scale, latents), latents), x)

    def _silenced(self, f: Tensor, x: Tensor) -> Tensor:
        """Zero the latents of vectors that are too long, which would dwarf all other values."""
        most = self.shape.most_norm
        return f if most is None else f * (x.norm(dim=-1, keepdim=True) <= most)

    def forward(self, x: Tensor) -> Tensor:
        """The reconstruction, or a transcoder's output."""
        return self.output(x, self.encode(x))

    def output(self, x: Tensor, f: Tensor) -> Tensor:
        """The output on x, if its latents had the values `f`."""
        return self.decode(f) * self.normaliser(x)[1] + self.bypass(x)

    def bypass(self, x: Tensor) -> Tensor | float:
        """What x adds to the output through no latent: a skip, or the mean that was taken away."""
        return x @ self.W_skip.T if self.shape.has_skip else self.normaliser(x)[0]

    def slopes(self, latents: Tensor | slice = _ALL) -> Tensor | float:
        """[latent]: how far each latent rises with its z, while it is on."""
        if self.shape.architecture == "gated":
            return self.get_parameter("r_mag")[latents].exp()
        return self.W_dec[latents].norm(dim=1) if self.shape.rescale_acts_by_decoder_norm else 1.0

    def project(self, x: Tensor, latents: Tensor | slice = _ALL) -> Tensor:
        """z, from a normalised x."""
        return (x - self.b_dec * self.shape.apply_b_dec_to_input) @ self.W_enc[:, latents]

    def activate(self, z: Tensor, latents: Tensor | slice = _ALL) -> Tensor:
        shape = self.shape

        def bias(name: str) -> Tensor:
            return self.get_parameter(name)[latents]

        if shape.architecture == "gated":
            return (z + bias("b_gate") > 0) * (z * bias("r_mag").exp() + bias("b_mag")).relu()
        z = z + bias("b_enc")
        if shape.rescale_acts_by_decoder_norm:
            z = z * self.W_dec[latents].norm(dim=1)
        if shape.architecture == "standard":
            return z.relu()
        if shape.architecture == "jumprelu":
            return z.relu() * (z > bias("threshold"))
        assert shape.k
        if shape.architecture == "topk":
            return keep_largest(z, shape.k)
        return keep_largest(z.unflatten(-1, (shape.k, -1)), 1).flatten(-2)

    def shift_inputs(self, shift: Tensor) -> None:
        """From now on, treat x + `shift` [d_in] as it treated x, and reconstruct that."""
        if not self.shape.apply_b_dec_to_input:
            moved = shift @ self.W_enc
            if self.shape.architecture == "gated":
                self.get_parameter("b_gate").sub_(moved)
                self.get_parameter("b_mag").sub_(moved * self.get_parameter("r_mag").exp())
            else:
                self.get_parameter("b_enc").sub_(moved)
        self.b_dec.add_(shift)

    def decode(self, f: Tensor) -> Tensor:
        """A normalised x̂."""
        if self.shape.rescale_acts_by_decoder_norm:
            f = f / self.W_dec.norm(dim=1)
        return f @ self.W_dec + self.b_dec

    def decoder_row(self, latent: int) -> Tensor:
        """What one unit of a latent adds to a normalised x̂."""
        row = self.W_dec[latent]
        return row / row.norm() if self.shape.rescale_acts_by_decoder_norm else row

    def decoder_rows(self, latents: Tensor | slice = _ALL) -> Tensor:
        """[latent, d_in]: `decoder_row` of these latents, or of all."""
        rows = self.W_dec[latents]
        return (
            rows / rows.norm(dim=1, keepdim=True)
            if self.shape.rescale_acts_by_decoder_norm
            else rows
        )

    def normaliser(self, x: Tensor) -> tuple[Tensor | float, Tensor | float]:
        """What is taken from x, and what it is then divided by, before it is encoded."""
        kind = self.shape.normalize_activations
        shift = x.mean(-1, keepdim=True) if self.shape.centre or kind == "layer_norm" else 0.0
        if kind == "layer_norm":
            return shift, x.std(-1, keepdim=True) + 1e-5
        if kind == "constant_norm_rescale":
            return shift, (x - shift).norm(dim=-1, keepdim=True) / self.shape.d_in**0.5
        return shift, 1.0


def keep_largest(z: Tensor, k: int) -> Tensor:
    """ReLU(z), with all but the k largest along the last axis set to 0."""
    values, places = z.topk(k, sorted=False)
    return torch.zeros_like(z).scatter(-1, places, values.relu())
