"""The forward pass of a gradient-based learner, as a function of its adapted parameters."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.func import functional_call

from learners.data.batch import EpisodeBatch
from learners.kernels.dispatch import override_kernels
from learners.methods.adaptation.flat_parameters import FlatParameterLayout
from learners.precision import Precision


@dataclass(frozen=True)
class AdaptedParameters:
    """All parameters that the inner loop updates."""

    encoder: list[Tensor]
    """In the form that `Encoder.pack_parameters` returns."""
    head: list[Tensor]
    """The weight, (episodes, outputs, feature_dim), and the bias, (episodes, 1, outputs)."""

    @classmethod
    def from_list(cls, tensors: Sequence[Tensor]) -> "AdaptedParameters":
        return cls(list(tensors[:-2]), list(tensors[-2:]))

    def to_list(self) -> list[Tensor]:
        return [*self.encoder, *self.head]


class Derivatives(Enum):
    """How the inner loop differentiates the support features by the encoder's parameters."""

    NONE = auto()
    FIRST_ORDER = auto()
    SECOND_ORDER = auto()


class Normalization(Enum):
    """The source of BatchNorm's statistics."""

    STORED = auto()
    SUPPORT = auto()
    TRANSDUCTIVE = auto()


@dataclass(frozen=True)
class EncoderCall:
    parameters: list[Tensor]
    batch: EpisodeBatch
    derivatives: Derivatives
    is_training: bool
    """Whether the outer loop differentiates the features."""


class Features(ABC):
    """The features of a batch under one set of encoder parameters, computed on first use."""

    def __init__(self, call: EncoderCall, center: bool) -> None:
        self.call = call
        self.center = center

    @cached_property
    @abstractmethod
    def support(self) -> Tensor:
        """Shape (episodes, ways * shots, ..., feature_dim)."""

    @cached_property
    def query(self) -> Tensor:
        return self.encode_query(self.call.batch.query)

    @abstractmethod
    def encode_query(self, query: Tensor) -> Tensor:
        """Return the features of any queries for the batch's support set."""


class Encoder(ABC):
    """The part of the model below the linear head.

    Args:
        center: Whether the mean of the support features is subtracted from all features.
    """

    def __init__(self, center: bool) -> None:
        self.center = center

    @abstractmethod
    def pack_parameters(self, tensors: Sequence[Tensor], episode_count: int) -> list[Tensor]:
        """Convert one tensor per encoder parameter to the form that the inner loop updates."""

    @abstractmethod
    def encode(self, call: EncoderCall) -> Features: ...


class AffineEncoder(Encoder):
    """Scales precomputed features, and shifts them unless they are centered. It adapts to any
    number of episodes at once."""

    def pack_parameters(self, tensors: Sequence[Tensor], episode_count: int) -> list[Tensor]:
        return [tensor.expand(episode_count, 1, -1) for tensor in tensors]

    def encode(self, call: EncoderCall) -> Features:
        return _AffineFeatures(call, self.center)


class _AffineFeatures(Features):
    """Centering commutes with scaling, so the inputs are centered once for all inner steps."""

    @cached_property
    @torch.enable_grad()
    def support(self) -> Tensor:
        batch = self.call.batch
        return self._transform(batch.centered_support if self.center else batch.flat_support)

    def encode_query(self, query: Tensor) -> Tensor:
        return self._transform(query - self.call.batch.support_mean if self.center else query)

    def _transform(self, inputs: Tensor) -> Tensor:
        scale, *shift = self.call.parameters
        return torch.addcmul(shift[0], inputs, scale) if shift else inputs * scale


class BackboneEncoder(Encoder):
    """Runs a backbone with flat parameters. It adapts to one episode at a time."""

    def __init__(
        self, backbone: nn.Module, precision: Precision, normalization: Normalization, center: bool
    ) -> None:
        super().__init__(center)
        self.backbone = backbone
        self.layout = FlatParameterLayout(backbone, precision)
        self.normalization = normalization

    def pack_parameters(self, tensors: Sequence[Tensor], episode_count: int) -> list[Tensor]:
        assert episode_count == 1
        return self.layout.pack(tensors)

    def encode(self, call: EncoderCall) -> Features:
        return _BackboneFeatures(self, call)


class _BackboneFeatures(Features):
    def __init__(self, encoder: BackboneEncoder, call: EncoderCall) -> None:
        super().__init__(call, encoder.center)
        self._encoder = encoder
        self._normalization = encoder.normalization
        query_needs_support = self._normalization is Normalization.SUPPORT or (
            self._normalization is Normalization.STORED and self.center
        )
        self._uses_joint_pass = query_needs_support and call.derivatives is Derivatives.NONE

    @cached_property
    @torch.enable_grad()
    def support(self) -> Tensor:
        return self._subtract_mean(self._uncentered_support.flatten(1, 2))

    @cached_property
    def query(self) -> Tensor:
        if self._uses_joint_pass:
            return self._subtract_mean(self._joint_features[1])
        return self.encode_query(self.call.batch.query)

    def encode_query(self, query: Tensor) -> Tensor:
        if self._normalization is Normalization.SUPPORT:
            return self._subtract_mean(self._run_joint_pass(query)[1])
        return self._subtract_mean(self._run_backbone(query, query.shape[1], Derivatives.NONE))

    def _subtract_mean(self, features: Tensor) -> Tensor:
        return features - self._support_mean if self.center else features

    @cached_property
    @torch.enable_grad()
    def _support_mean(self) -> Tensor:
        return replace(self.call.batch, support=self._uncentered_support).support_mean

    @cached_property
    @torch.enable_grad()
    def _uncentered_support(self) -> Tensor:
        if self._uses_joint_pass:
            return self._joint_features[0]
        images = self.call.batch.flat_support
        features = self._run_backbone(images, images.shape[1], self.call.derivatives)
        return features.unflatten(1, self.call.batch.support.shape[1:3])

    @cached_property
    def _joint_features(self) -> tuple[Tensor, Tensor]:
        return self._run_joint_pass(self.call.batch.query)

    def _run_joint_pass(self, query: Tensor) -> tuple[Tensor, Tensor]:
        batch = replace(self.call.batch, query=query)
        support_count = batch.flat_support.shape[1]
        return batch.apply_network(
            lambda images: self._run_backbone(images, support_count, Derivatives.NONE)
        )

    def _run_backbone(
        self, images: Tensor, statistics_count: int, derivatives: Derivatives
    ) -> Tensor:
        """Unless they are stored, statistics come from the first `statistics_count` images."""
        needs_grad = self.call.is_training or images.requires_grad
        with torch.set_grad_enabled(needs_grad or derivatives is not Derivatives.NONE):
            parameters = self._encoder.layout.unpack(self.call.parameters)
            is_stored = self._normalization is Normalization.STORED
            with override_kernels(
                images.device,
                statistics_from=None if is_stored else statistics_count,
                second_order=derivatives is Derivatives.SECOND_ORDER,
            ):
                return functional_call(self._encoder.backbone, parameters, images)


def bind_head(head: Sequence[Tensor]) -> Callable[[Tensor], Tensor]:
    """Return the linear map of each episode's `head`, on the last dimension of its features."""
    weight, bias = head

    def apply_head(features: Tensor) -> Tensor:
        outputs = torch.baddbmm(bias, features.flatten(1, -2), weight.mT)
        return outputs.view(*features.shape[:-1], -1)

    return apply_head
