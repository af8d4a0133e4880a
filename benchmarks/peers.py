"""The same methods in easyfsl and torchopt, written as their documentation shows."""

import time
from contextlib import nullcontext
from dataclasses import dataclass

import torch
import torchopt
from easyfsl.methods import FewShotClassifier, PrototypicalNetworks
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy

from benchmarks.workloads import EPISODE_COUNT, measure_mean_seconds
from learners.backbones.factory import create_backbone, get_architecture
from learners.diagnostics.timing import TrialTiming
from learners.methods.data_ml import compute_difficulty_aware_loss
from learners.precision import enable_autocast
from learners.trial.runner import sample_trial_episodes


@dataclass(frozen=True)
class PeerEpisode:
    support: Tensor
    support_labels: Tensor
    query: Tensor
    query_labels: Tensor


class PairRelations(FewShotClassifier):
    """The chest paper's MLP. The Relation Network of easyfsl needs feature maps."""

    def __init__(self, backbone, feature_dim):
        super().__init__(backbone)
        self.relation = nn.Sequential()
        for inputs, outputs in ((2 * feature_dim, 512), (512, 256)):
            layers = nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU(), nn.Dropout(0.3)
            self.relation.extend(layers)
        self.relation.append(nn.Linear(256, 1))

    def forward(self, images):
        pairs = torch.broadcast_tensors(
            self.support_features, self.compute_features(images)[:, None]
        )
        scores = self.relation(torch.cat(pairs, dim=-1).flatten(0, 1))
        return scores.view(len(images), len(self.prototypes), -1).mean(-1)


class FeatureScale(nn.Module):
    def __init__(self, feature_dim):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(feature_dim))

    def forward(self, features):
        return features * self.scale


class CenteredClassifier(nn.Module):
    """A linear head on features from which the mean of the support features is subtracted."""

    def __init__(self, encoder, feature_dim, ways):
        super().__init__()
        self.encoder = encoder
        self.head = nn.Linear(feature_dim, ways)

    def forward(self, support, query=None):
        features = self.encoder(support if query is None else torch.cat([support, query]))
        logits = self.head(features - features[: len(support)].mean(0))
        return logits if query is None else logits[len(support) :]


class Peer:
    """Runs one episode at a time. With bf16, it uses autocast and the channels-last layout."""

    def __init__(self, spec, device):
        self.spec = spec
        self.device = device
        feature_dim = spec.backbone.width
        network = None if spec.frozen else create_backbone(spec.backbone, "fp32").network
        if spec.method.adaptation_steps:
            encoder = network or FeatureScale(feature_dim)
            self.model = CenteredClassifier(encoder, feature_dim, spec.shape.ways)
            self.model.train(not spec.backbone.weights)
        elif spec.learner == "protonet":
            self.model = PrototypicalNetworks(network)
        else:
            self.model = PairRelations(network, feature_dim)
        self.model.to(device, memory_format=get_memory_format(spec))
        self.parameters = list(self.model.parameters())
        self.optimizer = self.parameters and torch.optim.Adam(self.parameters, 1e-4)

    def train(self, episode):
        self.optimizer.zero_grad()
        loss = cross_entropy(self.compute_logits(episode, training=True), episode.query_labels)
        if self.spec.learner == "data_ml":
            loss = compute_difficulty_aware_loss(loss, 5, 1e-6)
        loss.backward()
        if self.spec.training.clip_norm:
            nn.utils.clip_grad_norm_(self.parameters, self.spec.training.clip_norm)
        self.optimizer.step()
        return loss.item()

    @torch.no_grad()
    def test(self, episode):
        logits = self.compute_logits(episode, training=False)
        return (logits.argmax(1) == episode.query_labels).float().mean().item()

    def compute_logits(self, episode, *, training):
        with enable_autocast(self.spec.precision, self.device):
            if self.spec.method.adaptation_steps:
                return self._adapt_and_predict(episode, training).float()
            self.model.train(training).process_support_set(episode.support, episode.support_labels)
            return self.model(episode.query).float()

    def _adapt_and_predict(self, episode, training):
        method = self.spec.method
        second_order = training and method.second_order
        weights = dict(self.model.named_parameters())
        for name in ("head.weight", "head.bias"):
            weights[name] = torch.zeros_like(weights[name], requires_grad=True)
        optimizer = torchopt.sgd(method.inner_lr)
        state = optimizer.init(weights)
        # Fused attention has no second derivative.
        with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH) if second_order else nullcontext():
            for _ in range(method.inner_steps):
                logits = functional_call(self.model, weights, episode.support)
                loss = cross_entropy(logits, episode.support_labels)
                gradients = torch.autograd.grad(
                    loss, list(weights.values()), create_graph=second_order
                )
                gradients = dict(zip(weights, gradients, strict=True))
                updates, state = optimizer.update(gradients, state, inplace=False)
                weights = torchopt.apply_updates(weights, updates, inplace=False)
        return functional_call(self.model, weights, (episode.support, episode.query))


def get_memory_format(spec):
    return torch.channels_last if spec.precision == "bf16" else torch.contiguous_format


def load_peer_episode(spec, loader):
    """Return the first test episode of seed 0, preprocessed and on the device."""
    episodes = sample_trial_episodes(spec, loader.pool, 1, 0, "test")
    batch = spec.task_definition.load_batch(loader, episodes)

    def preprocess(images):
        if spec.frozen:
            return images
        statistics = torch.tensor(get_architecture(spec.backbone).normalization()).to(images)
        mean, std = statistics[..., None, None]
        return ((images / 255 - mean) / std).contiguous(memory_format=get_memory_format(spec))

    support = preprocess(batch.flat_support[0])
    return PeerEpisode(
        support, batch.labels.argmax(1), preprocess(batch.query[0]), batch.answers[0]
    )


def time_peer_trial(spec, data, seconds_per_phase):
    """The peer's counterpart of `time_trial`. Its data loading takes no time."""
    episode = load_peer_episode(spec, data.test)
    started = time.perf_counter()
    peer = Peer(spec, data.device)
    peer.train(episode)
    if data.device.type == "cuda":
        peer.test(episode)
    setup_seconds = time.perf_counter() - started
    train_seconds = measure_mean_seconds(lambda: peer.train(episode), seconds_per_phase)
    test_seconds = measure_mean_seconds(lambda: peer.test(episode), seconds_per_phase)
    return TrialTiming(
        setup_seconds, EPISODE_COUNT * train_seconds, EPISODE_COUNT * test_seconds, 1, "eager"
    )
