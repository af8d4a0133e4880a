# Every method on Omniglot, 5-way 1-shot, with a small training budget.
datasets:
  omniglot:
    kind: folders
    root: data/omniglot
    depth: 3
    image_size: 28
    colour: false
    test_classes: [
      "*/Gurmukhi/character42", "*/Gurmukhi/character43", "*/Gurmukhi/character44",
      "*/Gurmukhi/character45", "*/Kannada/*", "*/Keble/*", "*/Malayalam/*", "*/Manipuri/*",
      "*/Mongolian/*", "*/Old_Church_Slavonic_(Cyrillic)/*", "*/Oriya/*", "*/Sylheti/*",
      "*/Syriac_(Serto)/*", "*/Tengwar/*", "*/Tibetan/*", "*/ULOG/*",
    ]
experiments:
  methods: &shared
    dataset: omniglot
    backbone: conv4
    learner: [
      maml, fomaml, reptile, meta_sgd, anil, meta_lstm, learned_optimizer, mann, snail,
      siamese, triplet, matching, protonet, relationnet, protomed, semi_protonet,
      analogies, hallucinator,
    ]
    ways: 5
    shots: 1
    queries: 5
    train_queries: 3
    seeds: 1
    rotations: classes
    train_episodes: 1200
    test_episodes: 200
    inner_steps: 2
    inner_lr: 0.1
    learner_settings:
      reptile: {inner_steps: 5, train_episodes: 600}

  without_meta_learning:
    <<: *shared
    learner: [centroid, linear, finetune]
    pretraining: supervised
    pretraining_steps: 1200
    inner_steps: 10
    inner_lr: 1e-4
