"""Attribution graphs by plain autograd on Hugging Face's model, one backward pass for each node."""

from functools import partial
from unittest.mock import patch

import torch

from tests.analysis.graphs.conftest import latents_of, output_of
from tests.conftest import plain_model


def blocks_of(model):
    return getattr(model.base_model, "layers", None) or model.base_model.h


def child(module, *names):
    return next(getattr(module, name) for name in names if hasattr(module, name))


def normalised(module, x):
    if isinstance(module, torch.nn.LayerNorm):
        x = x - x.mean(-1, keepdim=True)
    epsilon = child(module, "eps", "variance_epsilon")
    return x / (x.square().mean(-1, keepdim=True) + epsilon).sqrt().detach()


def norm_with_constant_scale(module, inputs, _):
    gain = module.weight + ("Gemma" in type(module).__name__)
    return normalised(module, inputs[0]) * gain + getattr(module, "bias", 0)


class Linear:
    """One pass, in which every node is a leaf.

    `dictionaries` gives a block's name for its dictionary, the weights, and what it reads: mlp,
    unscaled (its norm before the gain) or residual (for an SAE). With none, neurons are the nodes.
    `is_cut` false lets gradients pass through the neurons.
    """

    def __init__(self, folder, ids, dictionaries=None, is_cut=True):
        model = plain_model(folder).double()
        self.biases = [x.requires_grad_() for n, x in model.named_parameters() if "bias" in n]
        self.values, self.leaves, self.wholes, self.is_cut = {}, {}, {}, is_cut
        self.unscaled = None
        for module in model.modules():
            if "Norm" in type(module).__name__:
                module.register_forward_hook(norm_with_constant_scale)
        blocks = blocks_of(model)
        blocks[0].register_forward_pre_hook(lambda _, x: (self.whole("embedding", x[0]), *x[1:]))
        for number, block in enumerate(blocks):
            self.hook(number, block, dictionaries)
        softmax = torch.nn.functional.softmax
        head = model.get_output_embeddings()
        head.register_forward_hook(lambda _, __, raw: vars(self).update(raw=raw[0, -1]))
        with patch("torch.nn.functional.softmax", lambda *x, **more: softmax(*x, **more).detach()):
            logits = model(torch.tensor([ids])).logits[0, -1]
        logits = self.raw * (logits / self.raw).detach().nan_to_num(1)
        self.probabilities, self.logits = logits.softmax(0).detach(), logits - logits.mean()

    def hook(self, number, block, dictionaries):
        mlp = block.mlp
        child(mlp, "act", "act_fn").register_forward_hook(
            lambda _, z, y: z[0] * (y / z[0]).detach()
        )
        down = child(mlp, "c_proj", "dense_4h_to_h", "down_proj")
        if hasattr(mlp, "gate_proj"):
            down.register_forward_pre_hook(lambda _, x: (x[0] + x[0].detach()) / 2)
        if dictionaries is None:
            down.register_forward_pre_hook(lambda _, x: self.units(f"neuron:{number}", x[0]))
        if number not in (dictionaries or {}):
            return
        name, weights, reads = dictionaries[number]
        replace = partial(self.replaced, name, {key: x.double() for key, x in weights.items()})
        seen = {}
        if reads == "residual":
            block.register_forward_pre_hook(lambda _, x: (replace(x[0], x[0]), *x[1:]))
        elif reads == "mlp":
            mlp.register_forward_hook(lambda _, x, y: replace(x[0], y))
        else:
            block.pre_feedforward_layernorm.register_forward_hook(
                lambda norm, x, _: seen.update(x=normalised(norm, x[0]))
            )
            block.post_feedforward_layernorm.register_forward_hook(
                lambda _, __, y: replace(seen["x"], y)
            )

    def whole(self, name, x):
        self.wholes[name] = x.detach().requires_grad_()
        return self.wholes[name]

    def units(self, prefix, x):
        self.values[prefix] = x
        self.leaves[prefix] = x.detach().requires_grad_() if self.is_cut else x
        return self.leaves[prefix]

    def replaced(self, name, w, x, y):
        self.biases += [w["b_enc"].requires_grad_(), w["b_dec"].requires_grad_()]
        output = output_of(w, x, self.units(f"latent:{name}", latents_of(w, x)))
        return output + self.whole(f"error:{name}", y - output)

    def node(self, name, position):
        if name.startswith("logit:"):
            return self.logits[int(name.removeprefix("logit:"))]
        prefix, index = name.rsplit(".", 1)
        return self.values[prefix][0, position, int(index)]

    def gradients(self, target):
        """By the name of a whole vector, or the prefix of units; and the biases' summed edge."""
        named = self.leaves | self.wholes
        inputs = [*named.values(), *self.biases]
        found = torch.autograd.grad(target, inputs, retain_graph=True, materialize_grads=True)
        of_biases = zip(self.biases, found[len(named) :], strict=True)
        bias = sum((x * gradient).sum().item() for x, gradient in of_biases)
        return {name: gradient[0] for name, gradient in zip(named, found, strict=False)}, bias

    def edges_into(self, target, position):
        gradients, bias = self.gradients(target)
        edges = {("bias", position): bias}
        for name, x in self.wholes.items():
            edges |= {(name, n): w for n, w in enumerate((x[0] * gradients[name]).sum(1).tolist())}
        for prefix, x in self.leaves.items():
            for n, weights in enumerate((x[0] * gradients[prefix]).tolist()):
                edges |= {(f"{prefix}.{index}", n): w for index, w in enumerate(weights)}
        return edges
