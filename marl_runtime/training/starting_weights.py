"""`init_from`: a new policy takes the weights of a saved one."""

from collections.abc import Sequence

import torch
from torch import Tensor

from marl_runtime.errors import UsageError
from marl_runtime.networks.policy import Policy
from marl_runtime.references.loading import short_name

_SAME_FUNCTION = ("model", "hidden", "activation", "rnn", "layer_norm", "input_norm", "normalize_obs")
_SAME_CORE = ("rnn_layers", "rnn_skip")
_WEIGHT, _BIAS = "hidden.0.weight", "hidden.0.bias"


def copy_weights(policy: Policy, source: Policy, slots: Sequence[int], name: str, run: str) -> None:
    """Each of the policy's agents then acts as the agent in its one of `slots` did."""
    for key in _SAME_FUNCTION + _SAME_CORE * policy.settings.recurrent:
        here, there = getattr(policy.settings, key), getattr(source.settings, key)
        if key == "model":  # Its file may have been copied or moved.
            here, there = short_name(here), short_name(there)
        if here != there and not (key == "normalize_obs" and here and there):
            raise UsageError(
                f"Policy {name!r} has {key} = {here!r}, but its weights in {run} have {there!r}."
            )
    here, there = (getattr(each.settings, "attention_heads", None) for each in (policy, source))
    if here and there and here != there:  # The weights would fit, but compute something else.
        raise UsageError(
            f"Policy {name!r} has attention_heads = {here}, but its weights in {run} have {there}."
        )
    weights = source.state_dict()
    codes, old_codes = policy.inputs.id_codes, source.inputs.id_codes[list(slots)]
    if not torch.equal(codes, old_codes):
        if _WEIGHT not in weights:
            raise UsageError(
                f"The agents of policy {name!r} have other ids than in {run}, which a model of your own "
                "cannot be adapted to. Give share and agent_id the values that they had there."
            )
        weights |= _first_layer(weights, codes, old_codes, name, run)
    try:
        policy.load_state_dict(weights)
    except RuntimeError as error:
        wanted = source.settings.normalize_obs
        hint = f" Set normalize_obs = {wanted!r}." * (wanted != policy.settings.normalize_obs)
        raise UsageError(f"The weights in {run} do not fit policy {name!r}: {error}{hint}") from None


def _first_layer(
    weights: dict[str, Tensor], codes: Tensor, old_codes: Tensor, name: str, run: str
) -> dict[str, Tensor]:
    """Its weights, such that each agent's new id adds to the layer what its old one did."""
    observed = weights[_WEIGHT].shape[1] - old_codes.shape[1]
    added = old_codes @ weights[_WEIGHT][:, observed:].T
    common = added[0]
    by_id = torch.linalg.pinv(codes) @ (added - common)
    if not torch.allclose(codes @ by_id, added - common, atol=1e-5):
        raise UsageError(
            f"The weights in {run} tell the agents of policy {name!r} apart. Set agent_id = true or "
            "share = false, or source_agent to choose one."
        )
    return {_WEIGHT: torch.cat([weights[_WEIGHT][:, :observed], by_id.T], 1), _BIAS: weights[_BIAS] + common}
