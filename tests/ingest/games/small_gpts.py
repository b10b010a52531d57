"""Stand-ins for the published models of games: random weights, in the same files."""

import json

import torch
import transformers


def random_tensors(shapes, seed):
    generator = torch.Generator().manual_seed(seed)
    return {
        name: ("ln" in name and name.endswith("weight"))
        + torch.randn(shape, generator=generator) / max(shape[-1], 25) ** 0.5
        for name, shape in shapes.items()
    }


def save_mingpt(folder, blocks=2, width=16, heads=2):
    """As Baidicoot/Othello-GPT-Transformer-Lens has it."""
    shapes = {"pos_emb": (1, 59, width), "tok_emb.weight": (61, width), "head.weight": (61, width)}
    layers = {f"attn.{name}": (width, width) for name in ("key", "query", "value", "proj")}
    layers |= {"ln1": (width,), "ln2": (width,)}
    layers |= {"mlp.0": (4 * width, width), "mlp.2": (width, 4 * width)}
    named = {f"blocks.{n}.{name}": size for n in range(blocks) for name, size in layers.items()}
    for name, size in (named | {"ln_f": (width,)}).items():
        shapes |= {f"{name}.weight": size, f"{name}.bias": size[:1]}
    masks = {f"blocks.{n}.attn.mask": torch.ones(1, 1, 59, 59).tril() for n in range(blocks)}
    config = {"n_layers": blocks, "d_model": width, "d_mlp": 4 * width, "d_head": width // heads}
    config |= {"n_heads": heads, "n_ctx": 59, "d_vocab": 61, "act_fn": "gelu", "attn_only": False}
    folder.mkdir(parents=True, exist_ok=True)
    config |= {"normalization_type": "LN", "architecture": "mingpt"}
    (folder / "config.json").write_text(json.dumps(config))
    torch.save(random_tensors(shapes, 0) | masks, folder / "final.pth")
    return folder


def save_nanogpt(path, blocks=2, width=16, heads=2, bias=False, vocabulary=32):
    """As nanoGPT's train.py saves a compiled model, with its optimiser."""
    layers = {"ln_1": (width,), "attn.c_attn": (3 * width, width), "attn.c_proj": (width, width)}
    layers |= {"ln_2": (width,), "mlp.c_fc": (4 * width, width), "mlp.c_proj": (width, 4 * width)}
    named = {f"h.{n}.{name}": size for n in range(blocks) for name, size in layers.items()}
    shapes = {"wte.weight": (vocabulary, width), "wpe.weight": (1023, width)}
    for name, size in (named | {"ln_f": (width,)}).items():
        shapes |= {f"{name}.weight": size} | ({f"{name}.bias": size[:1]} if bias else {})
    tensors = random_tensors(shapes, 1)
    saved = {f"_orig_mod.transformer.{name}": x for name, x in tensors.items()}
    saved["_orig_mod.lm_head.weight"] = tensors["wte.weight"]
    arguments = {"n_layer": blocks, "n_head": heads, "n_embd": width, "block_size": 1023}
    arguments |= {"bias": bias, "vocab_size": vocabulary, "dropout": 0.0}
    optimiser = torch.optim.AdamW([torch.nn.Parameter(torch.zeros(1))]).state_dict()
    path.parent.mkdir(parents=True, exist_ok=True)
    rest = {"optimizer": optimiser, "iter_num": 9, "best_val_loss": torch.tensor(1.0)}
    torch.save({"model": saved, "model_args": arguments} | rest, path)
    return tensors


def save_chess_gpt2(folder, blocks=2, width=16, heads=2):
    """As adamkarvonen/8LayerChessGPT2: no tokenizer, and GPT-2's BOS token beyond its 32 tokens."""
    shape = {"n_layer": blocks, "n_embd": width, "n_head": heads, "n_positions": 1023}
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=32, **shape)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    return folder


def save_their_sae(folder, model, block, width, latents=32):
    """As the authors' dictionary_learning saved it."""
    shapes = {"bias": (width,), "encoder.weight": (latents, width), "encoder.bias": (latents,)}
    tensors = random_tensors(shapes | {"decoder.weight": (width, latents)}, 2)
    trainer = {"trainer_class": "PAnnealTrainer", "dict_class": "AutoEncoder", "layer": block}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"trainer": trainer | {"lm_name": model}}))
    torch.save(tensors, folder / "ae.pt")
    return tensors
