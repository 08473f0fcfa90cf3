"""First weights that are set by hand, to what a small model otherwise spends a short run finding."""

from collections.abc import Container

import numpy as np
from scipy.special import expit

from bert_jax.config.spec import EncoderSpec
from bert_jax.tokenization import Template

Weights = dict[str, np.ndarray]  # by names like "encoder/layer_0/qkv/kernel"
_ROTARY_PAIRS, _BIAS_LENGTH, _GAIN = 4, 5.0, 0.85

# `matching` sets these features of the residual stream aside.
_SEGMENT, _SHARED, _IS_SEP, _IS_CLS = _CHANNELS = range(4)
_SLOW = 0.003  # radians a token: such rotary pairs hardly turn within an example
_REACH = 400  # tokens
_MARKER_SCORE, _COPY_SCORE = 16.0, 30.0


def neighbours(weights: Weights, spec: EncoderSpec, rng: np.random.Generator) -> Weights:
    """The first block's heads start by looking at the tokens at +1, -1, +2, -2 …, and pass on what they see.

    A small model otherwise spends most of a short run learning that, at a moment that depends on the seed.
    A query and a key bias agree where the rotary angle between their tokens undoes the one between them.
    """
    if not _can_read_neighbours(spec, weights):
        return {}
    width, half = spec.hidden_size, spec.head_size // 2
    fastest = _frequencies(spec)[:_ROTARY_PAIRS]
    offsets = np.resize([-1, -2, -3] if spec.causal else [1, -1, 2, -2, 3, -3], spec.num_heads)
    angles = -offsets[:, None] * fastest
    bias = np.zeros((3, spec.num_heads, 2, half))
    bias[0, :, 0, : len(fastest)] = _BIAS_LENGTH
    bias[1, :, :, : len(fastest)] = _BIAS_LENGTH * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    value, out = (_GAIN * _orthonormal(rng, width, width) for _ in range(2))
    block = "encoder/layer_0/"
    return {
        f"{block}qkv/bias": bias.ravel(),
        f"{block}qkv/kernel": np.concatenate([weights[f"{block}qkv/kernel"][:, : 2 * width], value], axis=1),
        f"{block}attention_out/kernel": out,
    }


def matching(
    weights: Weights, spec: EncoderSpec, rng: np.random.Generator, template: Template | None = None
) -> Weights:
    """`neighbours`, and three heads that mark the tokens which occur in both segments of a pair.

    The first block's last head works out each token's segment. In the second block, two heads look at the
    token's copies, itself included: one prefers the first segment, and one the second. They disagree about
    the segment exactly if the token is in both. The last quarter of the features keeps the token's identity.
    """
    changed = neighbours(weights, spec, rng)
    if not (template and template.prefix and template.middle) or not _can_match(spec, weights):
        return changed
    weights = {name: np.array(weight) for name, weight in (weights | changed).items()}
    identity = np.arange(spec.hidden_size)[-spec.hidden_size // 4 :]
    for name in ("attention_out", "mlp_out"):
        weights[f"encoder/layer_0/{name}/kernel"][:, [*_CHANNELS, *identity]] = 0
    _tell_segments(weights, spec, template)
    _find_copies(weights, spec, identity, rng)
    return weights


def _tell_segments(weights: Weights, spec: EncoderSpec, template: Template) -> None:
    """The head looks at a [SEP] behind the token, or else at [CLS], and writes -4 or +4."""
    tokens, length = weights["encoder/embeddings/tokens"], spec.hidden_size**0.5
    tokens[:, _CHANNELS] = 0
    tokens[template.middle[0], _IS_SEP] = tokens[template.prefix[0], _IS_CLS] = 2 * spec.init_std * length
    marker = 0.9 * length  # such a feature, after the embeddings' norm

    kernel, bias, out = (part[..., -1, :] for part in _by_head(weights, spec, 0))
    kernel[:], bias[:], out[:] = 0, 0, 0
    half, scale = spec.head_size // 2, spec.head_size**0.5
    # A query in a pair's first feature and a key in its second give the sine of the angle between them.
    amplitudes = _step_from_sines(_frequencies(spec)) * scale
    bias[0, :half] = np.abs(amplitudes) ** 0.5
    kernel[_IS_SEP, 1, half:] = np.sign(amplitudes) * bias[0, :half] / marker
    bias[0, half - 1] = (_MARKER_SCORE * scale) ** 0.5
    kernel[[_IS_SEP, _IS_CLS], 1, half - 1] = bias[0, half - 1] / marker
    kernel[[_IS_SEP, _IS_CLS], 2, 0] = -2 / marker, 2 / marker
    out[_SEGMENT, 0] = 2


def _find_copies(weights: Weights, spec: EncoderSpec, identity: np.ndarray, rng: np.random.Generator) -> None:
    """Equal queries and keys find copies. The slowest rotary pair carries the preference for a segment."""
    slow = np.flatnonzero(_frequencies(spec) < _SLOW)
    *compared, preference = np.concatenate([slow, slow + spec.head_size // 2])[-len(identity) :]
    scale, parts = spec.head_size**0.5, _by_head(weights, spec, 1)
    parts[2][[_SEGMENT, _SHARED]] = 0
    for head, sign in ((-1, 1), (-2, -1)):
        kernel, bias, out = (part[..., head, :] for part in parts)
        kernel[:, :2], kernel[:, 2, 0], out[:, 0] = 0, 0, 0
        same = _orthonormal(rng, len(identity), len(compared)) * (_COPY_SCORE * scale / len(compared)) ** 0.5
        kernel[np.ix_(identity, [0, 1], compared)] = same[:, None]  # type: ignore[list-item]
        bias[0, preference], kernel[_SEGMENT, 1, preference] = 2 * sign, scale / 2
        out *= 0.3
        kernel[_SEGMENT, 2, 0], out[_SHARED, 0] = 1, 0.8 * sign


def _step_from_sines(frequencies: np.ndarray) -> np.ndarray:
    """Small amplitudes whose sum of sines is well above 0 at every distance, by logistic regression."""
    distances = np.arange(1, _REACH)
    sines, shares = np.sin(distances[:, None] * frequencies), distances**-0.5 / (distances**-0.5).sum()
    amplitudes = np.zeros(len(frequencies))
    for _ in range(5000):
        amplitudes += 0.5 * (shares * expit(-sines @ amplitudes) @ sines - 2e-4 * amplitudes)
    return amplitudes


def _by_head(weights: Weights, spec: EncoderSpec, layer: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Views of qkv [hidden, 3, heads, size], its bias [3, heads, size] and out [hidden, heads, size]."""
    block, heads = f"encoder/layer_{layer}/", (spec.num_heads, spec.head_size)
    out = weights[f"{block}attention_out/kernel"].reshape(*heads, -1).transpose(2, 0, 1)
    return (
        weights[f"{block}qkv/kernel"].reshape(-1, 3, *heads),
        weights[f"{block}qkv/bias"].reshape(3, *heads),
        out,
    )


def _frequencies(spec: EncoderSpec) -> np.ndarray:
    """[head_size / 2]: the radians that the first block's rotary pairs turn by for each token."""
    half = spec.head_size // 2
    return (spec.local_rope_theta if spec.window(0) else spec.rope_theta) ** (-np.arange(half) / half)


def _orthonormal(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    return np.linalg.qr(rng.standard_normal((rows, columns)))[0]


def _can_read_neighbours(spec: EncoderSpec, weights: Container[str]) -> bool:
    return spec.positions == "rotary" and "encoder/layer_0/qkv/bias" in weights


def _can_match(spec: EncoderSpec, weights: Container[str]) -> bool:
    needed = "encoder/layer_1/qkv/bias", "encoder/layer_0/mlp_out/kernel"
    sees_all = not (spec.causal or spec.window(0) or spec.window(1))
    has_room = spec.num_heads >= 3 and spec.head_size >= 16 and _frequencies(spec)[-2] < _SLOW
    plain_embeddings = spec.embedding_norm and spec.embedding_width == spec.hidden_size
    can = sees_all and has_room and plain_embeddings and all(name in weights for name in needed)
    return bool(can) and _can_read_neighbours(spec, weights)


def init_caveats(spec: EncoderSpec, weights: Container[str]) -> list[str]:
    if spec.init in ("neighbours", "matching") and not _can_read_neighbours(spec, weights):
        return [
            f"Without rotary positions and attention biases, model.init={spec.init} does nothing, and a "
            "short run learns much more slowly. To compare with such a model, set model.init=normal for all "
            "arms."
        ]
    if spec.init == "matching" and not _can_match(spec, weights):
        return [
            "This model can't hold the heads of model.init=matching, so it starts as with neighbours, and "
            "learns to compare two texts much more slowly. To compare with it, set that for all arms."
        ]
    return []
