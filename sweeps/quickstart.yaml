# Runs four learners, tuning and the report on synthetic X-rays. Needs no download.
name: quickstart
datasets:
  phantom: {kind: phantom, image_size: 32}
experiments:
  demo:
    dataset: phantom
    backbone: conv4
    learner: [protonet, relationnet, maml, fomaml]
    shots: [1, 5]
    seeds: 3
    queries: 5
    inner_steps: 2
    train_episodes: 100
    test_episodes: 100
    tune: {trials: 8, train_episodes: 40, episodes: 30, checks: 2}
