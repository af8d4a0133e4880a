# Omniglot, 5-way 1-shot, on the 423 test characters of Vinyals et al.
# data/omniglot must contain images_background and images_evaluation.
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
  omniglot:
    dataset: omniglot
    backbone: conv4
    learner: [protonet, maml]
    ways: 5
    shots: 1
    queries: 5
    seeds: 1
    rotations: classes
    schedule: cosine
    learner_settings:
      protonet: {train_ways: 20, train_episodes: 2000, outer_lr: 1e-3}
      maml: {train_episodes: 16000, meta_batch: 4, inner_steps: 1, inner_lr: 0.1, outer_lr: 3e-3}
