"""Load a quantised checkpoint as plain weights, or refuse it by the name of its method.

residb casts weights, and reads their matrices directly. Both would ignore a layer's scales.
"""

from importlib.util import find_spec
from typing import Any

from store.errors import UserError

ON_LOADING = ("fp8", "mxfp8", "mxfp4", "compressed-tensors", "metal")
"""The methods that transformers undoes as it reads the files."""
AFTER_LOADING = ("bitsandbytes", "higgs")
"""Those that it undoes in a loaded model."""
_PACKAGES = {
    "bitsandbytes": "bitsandbytes",
    "compressed-tensors": "compressed-tensors",
    "higgs": "flute-kernel",
}


def method_of(config: dict[str, Any]) -> str | None:
    """From a config.json, the name of its quantisation."""
    text_config = config.get("text_config") or {}
    settings = config.get("quantization_config") or text_config.get("quantization_config")
    if not settings:
        return None
    is_bitsandbytes = settings.get("load_in_8bit") or settings.get("load_in_4bit")
    return "bitsandbytes" if is_bitsandbytes else str(settings.get("quant_method"))


def require_known(name: str, method: str) -> None:
    if method not in (*ON_LOADING, *AFTER_LOADING):
        raise UserError(
            f"{name} is quantised with {method}, which transformers cannot undo. Name the model "
            "that it was made from."
        )
    package = _PACKAGES.get(method)
    if package and not find_spec(package.removesuffix("-kernel").replace("-", "_")):
        raise UserError(
            f"{name} is quantised with {method}. Run `pip install {package}` to have that undone, "
            "or name the model that it was made from."
        )


def ask_for_plain_weights(config: Any) -> None:
    """Change a transformers config, so that its model is dequantised as it loads."""
    for part in (config, config.get_text_config()):
        settings = getattr(part, "quantization_config", None)
        if settings and settings.get("quant_method") in ON_LOADING:
            settings["dequantize"] = True


def with_plain_weights(name: str, model: Any, method: str) -> Any:
    """The loaded model, once no quantised weight is left in it."""
    if method in AFTER_LOADING:
        model = model.dequantize()
    for part, weight in model.named_parameters():
        if weight.element_size() == 1 or not weight.is_floating_point():
            raise UserError(f"transformers left {part} of {name} quantised with {method}.")
    return model
