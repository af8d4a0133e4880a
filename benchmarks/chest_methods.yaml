# Every method on chest X-rays, with a frozen MobileNetV2 and default hyperparameters.
# The class attributes are model-labelled. No clinician has checked them.
datasets:
  chest: {kind: chestxray14, root: data/chestxray14, attributes: benchmarks/chest_attributes.csv}
experiments:
  methods:
    dataset: chest
    backbone: mobilenetv2
    learner: [
      maml, fomaml, reptile, meta_sgd, anil, meta_lstm, learned_optimizer, mann, snail,
      siamese, triplet, matching, protonet, relationnet, protomed, semi_protonet,
      analogies, hallucinator, centroid, linear, finetune,
      zero_shot_protonet, zero_shot_relationnet,
    ]
    frozen: true
    shots: 5
    seeds: 2
    train_episodes: 300
    test_episodes: 300
