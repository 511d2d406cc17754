"""Computes the layers for sequences, in NumPy float64."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from nngate.cases.network.layer import Array, Layer

KINDS = (  # Those with weights.
    *("embedding", "learned_positions", "class_token", "linear", "conv1d"),
    *("layer_norm", "rms_norm", "gru"),
)
_erf = np.vectorize(math.erf, otypes=[float])


def forward(layer: Layer, operands: list[Array], weights: Mapping[str, Array]) -> Array:
    x, given = operands[0], layer.settings
    w: Any = weights
    y: Array
    match layer.kind:
        case "embedding":
            y = w["table"][x.astype(int)].astype(np.float64)
        case "token_scores":
            y = x @ w["table"].T
        case "learned_positions":
            y = x + w["table"][: x.shape[1]]
        case "class_token":
            y = np.concatenate([np.repeat(w["table"][None], len(x), 0), x], 1)
        case "linear":
            y = x @ w["kernel"].T + w.get("bias", 0)
        case "conv1d":
            x = np.pad(x, [(0, 0), (given["pad"],) * 2, (0, 0)])
            frames = np.lib.stride_tricks.sliding_window_view(x, w["kernel"].shape[2], 1)
            y = np.einsum("ntck,mck->ntm", frames[:, :: given["stride"]], w["kernel"]) + w["bias"]
        case "layer_norm" | "rms_norm":
            x = x - x.mean(-1, keepdims=True) * (layer.kind == "layer_norm")
            y = x / np.sqrt((x * x).mean(-1, keepdims=True) + given["epsilon"])
            y = y * w["scale"] + w.get("offset", 0)
        case "gelu" if given["approximate"]:
            y = x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
        case "gelu":
            y = x / 2 * (1 + _erf(x / math.sqrt(2)))
        case "silu":
            y = x * _sigmoid(x)
        case "tanh":
            y = np.tanh(x)
        case "rotary":
            half = given["head_size"] // 2
            pairs = x.reshape(*x.shape[:2], -1, 2, half)
            angles = operands[1][..., None, None] * 10000.0 ** (-np.arange(half) / half)
            turned = (pairs[..., 0, :] + 1j * pairs[..., 1, :]) * np.exp(1j * angles)
            y = np.stack([turned.real, turned.imag], -2).reshape(x.shape)
        case "attention":
            y = _attention(given["head_size"], given["causal"], *operands)
        case "gru":
            y = _gru(x, operands[1][:, 0], w)
        case _:
            raise NotImplementedError(layer.kind)
    return y


def _sigmoid(x: Array) -> Array:
    return np.asarray((1 + np.tanh(x / 2)) / 2)


def _attention(size: int, causal: bool, *operands: Array) -> Array:
    q, k, v = (x.reshape(*x.shape[:2], -1, size) for x in operands[:3])
    k, v = (np.repeat(x, q.shape[2] // x.shape[2], 2) for x in (k, v))
    scores = np.einsum("nqhd,nkhd->nhqk", q, k) / math.sqrt(size)
    queries, keys = scores.shape[2:]
    if causal:
        scores = np.where(np.tri(queries, keys, keys - queries), scores, -np.inf)
    for mask in operands[3:]:
        scores = np.where(mask[:, None, None], scores, -np.inf)
    shares = np.exp(scores - scores.max(-1, keepdims=True))
    shares /= shares.sum(-1, keepdims=True)
    return np.asarray(np.einsum("nhqk,nkhd->nqhd", shares, v).reshape(operands[0].shape))


def _gru(x: Array, state: Array, w: Mapping[str, Array]) -> Array:
    states = []
    for row in (x @ w["kernel"].T + w["bias"]).swapaxes(0, 1):
        new, old = (
            np.split(row, 3, 1),
            np.split(state @ w["state_kernel"].T + w["state_bias"], 3, 1),
        )
        reset, kept = (_sigmoid(new[gate] + old[gate]) for gate in (0, 1))
        state = (1 - kept) * np.tanh(new[2] + reset * old[2]) + kept * state
        states.append(state)
    return np.stack(states, 1)
