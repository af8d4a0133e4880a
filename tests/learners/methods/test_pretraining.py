from dataclasses import replace

import numpy as np
import pytest
import torch

from learners.methods.pretraining import PRETRAINING_METHODS
from learners.trial.runner import build_learner, sample_training_episodes
from tests.builders import build_spec, build_trial_data, train


@pytest.mark.parametrize("name", PRETRAINING_METHODS)
@pytest.mark.slow
def test_pretraining_reduces_its_training_loss(name):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    method = PRETRAINING_METHODS[name].model_copy(update={"batch_size": 12})
    episode_count = 120 if name == "contrastive" else 30
    spec = replace(build_spec("protonet", train_episodes=episode_count), method=method)
    data = build_trial_data(spec)
    learner = build_learner(spec, data.class_count)
    episodes = sample_training_episodes(spec, data.training.pool, 0)
    history = train(learner, data.training, episodes, spec.training)
    losses = [loss for _, loss in history.curves["train_loss"]]
    assert np.mean(losses[-5:]) < 0.9 * np.mean(losses[:3])
