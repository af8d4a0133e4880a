# End-to-end training at the default learning rates, short enough for a CPU.
datasets:
  chest: {kind: chestxray14, root: data/chestxray14}
experiments:
  densenet: &short
    dataset: chest
    backbone: densenet121
    learner: [protonet, relationnet, maml, fomaml]
    shots: 5
    seeds: 1
    inner_steps: 2
    train_episodes: 100
    test_episodes: 100

  # A smoke test of every backbone and learner pair. The scores are not meaningful.
  pairs:
    <<: *short
    backbone: [densenet121, resnet50, mobilenetv2, vit_base, convnext_tiny]
    shots: 1
    queries: 2
    train_episodes: 3
    test_episodes: 3
