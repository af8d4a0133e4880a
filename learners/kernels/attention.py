"""Attention from matrix products. On a CPU, the fused backward pass takes five times as long."""

from typing import Any

from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

MAX_TOKEN_COUNT = 300  # With more tokens, the attention matrix takes too much memory.


def attend(query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if args or any(isinstance(option, Tensor) or option for option in kwargs.values()):
        return scaled_dot_product_attention(query, key, value, *args, **kwargs)
    return (query * query.shape[-1] ** -0.5 @ key.mT).softmax(-1) @ value


def attend_if_short(query: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    function = attend if query.shape[-2] <= MAX_TOKEN_COUNT else scaled_dot_product_attention
    return function(query, *args, **kwargs)
