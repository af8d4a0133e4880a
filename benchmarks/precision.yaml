# Run with `--set precision=bf16` and with `--set precision=fp32`, in separate results directories.
datasets:
  chest: {kind: chestxray14, root: data/chestxray14}
  small: {kind: chestxray14, root: data/chestxray14, image_size: 64}
experiments:
  frozen:
    dataset: chest
    backbone: [densenet121, resnet50, mobilenetv2, vit_base, convnext_tiny]
    learner: protonet
    shots: [1, 5, 7, 10]
    frozen: true

  trained:
    dataset: small
    backbone: densenet121
    learner: [protonet, maml]
    shots: 2
    queries: 5
    train_queries: 2
    seeds: 3
    inner_steps: 2
    train_episodes: 100
    test_episodes: 100
