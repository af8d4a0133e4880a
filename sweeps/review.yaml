# Every method and pipeline stage of the review (docs/credits.md), on synthetic X-rays.
# To use real X-rays, add
#   --set 'datasets.images={kind: chestxray14, root: data/chestxray14}' --only methods
#   --set 'experiments.*.backbone=densenet121' --set 'experiments.*.train_episodes=1000'
name: review
datasets:
  images: &phantom {kind: phantom, image_size: 32}
  with_base_classes: {<<: *phantom, test_base_classes: true}
experiments:
  methods: &shared
    dataset: images
    backbone: conv4
    learner: [
      maml, fomaml, reptile, meta_sgd, anil, meta_lstm, learned_optimizer, mann, snail,
      siamese, triplet, matching, protonet, relationnet, protomed, semi_protonet,
      analogies, hallucinator, centroid, linear, finetune,
    ]
    shots: 3
    queries: 5
    seeds: 3
    train_episodes: 100
    test_episodes: 50
    inner_steps: 3
    learner_settings:
      finetune: {inner_steps: 10}

  pretraining:
    <<: *shared
    learner: [protonet, linear]
    pretraining: [none, supervised, autoencoder, contrastive, meta]  # Conv-4 has no `imagenet`.
    pretraining_steps: 200
    frozen: true

  augmentation:
    <<: *shared
    learner: protonet
    augmentation: [none, geometric, intensity, cutout, mixup, cutmix]

  zero_shot: &zero_shot
    <<: *shared
    learner: [zero_shot_protonet, zero_shot_relationnet]
    shots: 1  # Zero-shot learners ignore the support set.
    ways: 3
    train_episodes: 200

  generalized_zero_shot:
    <<: *zero_shot
    dataset: with_base_classes
    ways: 14
    train_ways: 3
