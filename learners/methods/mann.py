"""The memory-augmented network (Santoro et al., ICML 2016), with least recently used access.

The controller is the paper's feed-forward variant. Unlike in the paper, the memory binds each label
to its key directly, and queries only read the memory, so that they cannot affect each other.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from learners.data.batch import EpisodeBatch
from learners.functional.sequences import build_support_sequence
from learners.methods.base import METHODS, EmbeddingLearner, Learner, LearnerContext, Method

KEY_DIM = 128
USAGE_DECAY = 0.99
INVERSE_TEMPERATURE = 10.0


class MemoryLearner(EmbeddingLearner):
    def __init__(self, setup: LearnerContext) -> None:
        super().__init__(setup)
        self.controller = nn.Sequential(
            nn.LayerNorm(setup.width), nn.Linear(setup.width, KEY_DIM), nn.Tanh()
        )
        self.gate = nn.Parameter(torch.tensor(-2.0))

    def embed(self, inputs: Tensor) -> Tensor:
        return self.controller(self.backbone(inputs))

    def compare(self, embedded: EpisodeBatch) -> Tensor:
        memory = self.build_memory(*build_support_sequence(embedded))
        read_weights = _compute_read_weights(embedded.query, memory)
        return (read_weights @ memory[..., KEY_DIM:] + 1e-8).log()

    def build_memory(self, keys: Tensor, labels: Tensor) -> Tensor:
        """Return a memory with one slot per key. A slot is a key concatenated with a label."""
        entries = torch.cat([keys, labels], dim=2)
        slot_count = keys.shape[1]
        memory = torch.zeros_like(entries)
        usage = keys.new_zeros(len(keys), slot_count)
        for step, entry in enumerate(entries.split(1, dim=1)):
            read_weights = _compute_read_weights(entry[..., :KEY_DIM], memory)[:, 0] * (usage > 0)
            least_used = torch.zeros_like(usage).scatter(1, usage.argmin(1, keepdim=True), 1.0)
            write_weights = (
                least_used.lerp(read_weights, self.gate.sigmoid()) if step else least_used
            )
            memory = memory + write_weights[..., None] * entry
            usage = USAGE_DECAY * usage + (read_weights + write_weights).detach()
        return memory


def _compute_read_weights(keys: Tensor, memory: Tensor) -> Tensor:
    stored_keys = normalize(memory[..., :KEY_DIM], dim=-1, eps=1e-4)
    return (INVERSE_TEMPERATURE * normalize(keys, dim=-1) @ stored_keys.mT).softmax(-1)


@METHODS.register("mann")
class Mann(Method):
    family = "initialization"

    def build(self, setup: LearnerContext) -> Learner:
        return MemoryLearner(setup)
