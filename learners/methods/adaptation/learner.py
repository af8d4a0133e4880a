"""The inner loop that MAML and its variants share, for every task."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch
from torch import Tensor, nn

from learners.data.batch import EpisodeBatch
from learners.methods.adaptation.config import AdaptationConfig
from learners.methods.adaptation.functional_model import (
    AdaptedParameters,
    AffineEncoder,
    BackboneEncoder,
    Derivatives,
    Encoder,
    EncoderCall,
    Features,
    Normalization,
    bind_head,
)
from learners.methods.adaptation.optimizers import InnerOptimizer, checkpoint_gradients
from learners.methods.base import AdaptingLearner, Learner, LearnerContext


class AdaptationMethod(AdaptationConfig):
    def build(self, setup: LearnerContext) -> Learner:
        return MamlLearner(setup, self)


@dataclass(frozen=True)
class AdaptedModel:
    parameters: AdaptedParameters
    features: Features


class MamlLearner(AdaptingLearner):
    """Adapts an encoder and a linear head to the support set of each episode."""

    def __init__(self, setup: LearnerContext, config: AdaptationConfig) -> None:
        super().__init__(setup)
        self.config = config
        self.steps = config.inner_steps
        self.adapts_per_query = self.task.adapts_per_query
        output_count = self.task.count_head_outputs(setup.ways)
        self.head_size = output_count * (setup.width + 1)
        self.head = nn.Linear(setup.width, output_count) if config.head == "learned" else None
        center = config.center_features and self.head is None and self.task.supports_centering
        self.encoder: Encoder
        if self.frozen:
            self.scale = nn.Parameter(torch.ones(setup.width))
            self.shift = None if center else nn.Parameter(torch.zeros(setup.width))
            self.encoder = AffineEncoder(center)
        else:
            normalization = self._select_normalization()
            self.encoder = BackboneEncoder(self.backbone, setup.precision, normalization, center)
        self.image_bytes = (
            0 if self.frozen else setup.backbone.spec.get_activation_bytes(setup.precision)
        )
        self.backbone.eval()

    def train(self, mode: bool = True) -> Self:
        # The backbone stays in evaluation mode, without dropout or updates of its statistics.
        self.training = mode
        return self

    def count_parameters(self) -> int:
        return super().count_parameters() + (0 if self.head else self.head_size)

    def forward(self, batch: EpisodeBatch) -> Tensor:
        parts = self.build_adaptation_batches(batch)
        return torch.cat([self.predict(self.adapt(part, self.steps)) for part in parts], dim=1)

    def build_adaptation_batches(self, batch: EpisodeBatch) -> list[EpisodeBatch]:
        """Return the batches to adapt to. Each has a part of the queries."""
        if not self.adapts_per_query:
            return [batch]
        queries = batch.query.split(1, dim=1)
        return [
            replace(batch, support=query[:, None], masks=None, query=query) for query in queries
        ]

    def predict_trajectory(self, batch: EpisodeBatch) -> list[Tensor]:
        step_count = max(self.steps, self.config.curve_steps)
        return [self.predict(model) for model in self._iterate_steps(batch, step_count)]

    def fit(self, batch: EpisodeBatch) -> Callable[[Tensor], Tensor]:
        if self.adapts_per_query:
            return super().fit(batch)
        (adaptation_batch,) = self.build_adaptation_batches(batch)
        model = self.adapt(adaptation_batch, self.steps)
        return lambda query: self._apply_head(model.parameters, model.features.encode_query(query))

    def compute_query_features(self, batch: EpisodeBatch) -> Tensor:
        return self.adapt(batch, step_count=0).features.query.detach()

    def adapt(self, batch: EpisodeBatch, step_count: int) -> AdaptedModel:
        return deque(self._iterate_steps(batch, step_count), maxlen=1).pop()

    def predict(self, model: AdaptedModel) -> Tensor:
        return self._apply_head(model.parameters, model.features.query)

    def get_encoder_parameters(self) -> list[Tensor]:
        if self.frozen:
            return [parameter for parameter in (self.scale, self.shift) if parameter is not None]
        return list(self.backbone.parameters())

    def create_initial_parameters(self, batch: EpisodeBatch) -> AdaptedParameters:
        episode_count, ways = batch.classes.shape
        if self.head is None:
            output_count = self.task.count_head_outputs(ways)
            create_zeros = partial(batch.query.new_zeros, requires_grad=True)
            weight = create_zeros((episode_count, output_count, self.backbone.spec.width))
            bias = create_zeros((episode_count, 1, output_count))
        else:
            weight = self.head.weight.expand(episode_count, -1, -1)
            bias = self.head.bias.expand(episode_count, 1, -1)
        encoder = self.encoder.pack_parameters(self.get_encoder_parameters(), episode_count)
        return AdaptedParameters(encoder, [weight, bias])

    def create_inner_optimizer(self) -> InnerOptimizer:
        assert self.config.inner_lr
        return InnerOptimizer(self.config.inner_optimizer, self.config.inner_lr)

    @torch.enable_grad()
    def _iterate_steps(self, batch: EpisodeBatch, step_count: int) -> Iterator[AdaptedModel]:
        """Yield the model before adaptation and after each of `step_count` inner steps."""
        second_order = self.training and self.config.second_order
        support_bytes = self.image_bytes * batch.flat_support.shape[1]
        recompute = second_order and self.config.should_recompute(support_bytes, batch.query.device)
        optimizer = self.create_inner_optimizer()
        # No gradient passes through a zero head, so its first step updates only the head.
        head_step_count = min(step_count, 1) if self.head is None else 0

        def build_model(parameters: AdaptedParameters, remaining_steps: int) -> AdaptedModel:
            if remaining_steps == 0:
                derivatives = Derivatives.NONE
            elif second_order and not recompute:
                derivatives = Derivatives.SECOND_ORDER
            else:
                derivatives = Derivatives.FIRST_ORDER
            return self._build_model(parameters, batch, derivatives)

        model = build_model(self.create_initial_parameters(batch), step_count - head_step_count)
        yield model
        if head_step_count:
            gradients = self._compute_gradients(model, batch, second_order, head_only=True)
            head = self._apply_update(optimizer, model.parameters, gradients).head
            model = AdaptedModel(replace(model.parameters, head=head), model.features)
            yield model
        for remaining_steps in reversed(range(step_count - head_step_count)):
            if recompute:
                compute_gradients = partial(self._recompute_gradients, batch)
                gradients = checkpoint_gradients(compute_gradients, model.parameters.to_list())
            else:
                gradients = self._compute_gradients(model, batch, second_order)
            parameters = self._apply_update(optimizer, model.parameters, gradients)
            model = build_model(parameters, remaining_steps)
            yield model

    def _build_model(
        self, parameters: AdaptedParameters, batch: EpisodeBatch, derivatives: Derivatives
    ) -> AdaptedModel:
        call = EncoderCall(parameters.encoder, batch, derivatives, self.training)
        return AdaptedModel(parameters, self.encoder.encode(call))

    def _compute_gradients(
        self, model: AdaptedModel, batch: EpisodeBatch, create_graph: bool, head_only: bool = False
    ) -> Sequence[Tensor | None]:
        """Return the gradients of the support loss, in the order of `AdaptedParameters.to_list`."""
        differentiate = partial(torch.autograd.grad, create_graph=create_graph, allow_unused=True)
        parameters = model.parameters
        support = model.features.support
        # The head can depend on these same features. An alias excludes that path.
        alias = support.view_as(support)
        loss = self.task.compute_support_loss(self._apply_head(parameters, alias), batch).sum()
        if head_only or not parameters.encoder:
            return [*[None] * len(parameters.encoder), *differentiate(loss, parameters.head)]
        feature_gradient, *head_gradients = differentiate(loss, [alias, *parameters.head])
        return [*differentiate(support, parameters.encoder, feature_gradient), *head_gradients]

    def _recompute_gradients(
        self, batch: EpisodeBatch, tensors: list[Tensor], create_graph: bool
    ) -> Sequence[Tensor | None]:
        derivatives = Derivatives.SECOND_ORDER if create_graph else Derivatives.FIRST_ORDER
        model = self._build_model(AdaptedParameters.from_list(tensors), batch, derivatives)
        return self._compute_gradients(model, batch, create_graph)

    def _apply_update(
        self,
        optimizer: InnerOptimizer,
        parameters: AdaptedParameters,
        gradients: Sequence[Tensor | None],
    ) -> AdaptedParameters:
        tensors = optimizer.step(parameters.to_list(), gradients)
        if not self.training:
            tensors = [tensor.detach().requires_grad_() for tensor in tensors]
        return AdaptedParameters.from_list(tensors)

    def _apply_head(self, parameters: AdaptedParameters, features: Tensor) -> Tensor:
        return self.task.compute_head_outputs(features, bind_head(parameters.head))

    def _select_normalization(self) -> Normalization:
        if self.config.transductive:
            return Normalization.TRANSDUCTIVE
        return Normalization.STORED if self.backbone.spec.has_statistics else Normalization.SUPPORT
