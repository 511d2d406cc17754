"""The graph builder's layers for sequences, as PyTorch's users write them."""

from __future__ import annotations

from typing import Any, Callable, Mapping

import torch
from torch.nn import functional as f

Table = Mapping[str, Any]


def _conv1d(given: Table, w: Table, x: Any) -> Any:
    y = f.conv1d(x.transpose(1, 2), w["kernel"], w["bias"], given["stride"], given["pad"])
    return y.transpose(1, 2)


def _layer_norm(given: Table, w: Table, x: Any) -> Any:
    return f.layer_norm(x, w["scale"].shape, w["scale"], w["offset"], given["epsilon"])


def _rms_norm(given: Table, w: Table, x: Any) -> Any:
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + given["epsilon"]) * w["scale"]


def _rotary(given: Table, w: Table, x: Any, positions: Any) -> Any:
    size = given["head_size"]
    speeds = 10000.0 ** (-torch.arange(0, size, 2, dtype=x.dtype) / size)
    angles = positions[:, :, None, None].to(x.dtype) * torch.cat([speeds, speeds])
    heads = x.reshape(*x.shape[:2], -1, size)
    across = torch.cat([-heads[..., size // 2 :], heads[..., : size // 2]], -1)
    return (heads * angles.cos() + across * angles.sin()).flatten(2)


def _attention(given: Table, w: Table, q: Any, k: Any, v: Any, mask: Any = None) -> Any:
    size, group = given["head_size"], int(q.shape[2]) // int(k.shape[2])
    queries, keys = int(q.shape[1]), int(k.shape[1])
    q, k, v = (x.reshape(*x.shape[:2], -1, size).transpose(1, 2) for x in (q, k, v))
    if group > 1:
        k, v = (x[:, :, None].expand(-1, -1, group, -1, -1).flatten(1, 2) for x in (k, v))
    seen = None if mask is None else mask[:, None, None, :].bool()
    plain = given["causal"] and queries == keys and mask is None
    if given["causal"] and not plain:
        earlier = torch.arange(keys) <= torch.arange(keys - queries, keys)[:, None]
        seen = earlier if seen is None else seen & earlier
    y = f.scaled_dot_product_attention(q, k, v, seen, is_causal=plain)
    return y.transpose(1, 2).flatten(2)


def _gru(given: Table, w: Table, x: Any, state: Any) -> Any:
    weights = [w[role] for role in ("kernel", "state_kernel", "bias", "state_bias")]
    # What torch.nn.GRU calls: with biases, one layer, no dropout, one way, the batch first.
    return torch.gru(x, state.transpose(0, 1), weights, True, 1, 0.0, False, False, True)[0]


FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "embedding": lambda given, w, ids: f.embedding(ids, w["table"]),
    "token_scores": lambda given, w, x: f.linear(x, w["table"]),
    "learned_positions": lambda given, w, x: x + w["table"][: x.shape[1]],
    "class_token": lambda given, w, x: torch.cat([w["table"].expand(x.shape[0], 1, -1), x], 1),
    "linear": lambda given, w, x: f.linear(x, w["kernel"], w.get("bias")),
    "gelu": lambda given, w, x: f.gelu(x, approximate="tanh" if given["approximate"] else "none"),
    "conv1d": _conv1d,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "rotary": _rotary,
    "attention": _attention,
    "gru": _gru,
}
