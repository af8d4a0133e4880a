# The grids of the chest and retinopathy papers, trained end to end with tuned learning rates and
# patient-disjoint splits. Intended for GPUs. `--only` runs one experiment, and needs only its data.
name: full
datasets:
  chest: {kind: chestxray14, root: data/chestxray14}
  aptos: {kind: aptos2019, root: data/aptos2019}
  mini_imagenet: {kind: mini_imagenet, root: data/mini_imagenet}
experiments:
  chest:
    dataset: chest
    backbone: [densenet121, resnet50, mobilenetv2, vit_base, convnext_tiny]
    learner: [protonet, relationnet, maml, fomaml]
    shots: [1, 5, 7, 10, 20]
    seeds: 10
    ways: 2
    queries: 10
    train_episodes: 1000
    test_episodes: 1000
    tune: {trials: 20}

  # Trains and tests on disjoint APTOS images.
  retinopathy: &retinopathy
    dataset: aptos
    backbone: conv4
    learner: [maml, da_ml, ta_ml, data_ml]
    shots: [1, 5, 10, 20]
    omega: [1, 3, 5, 7]
    seeds: 10
    ways: 5
    queries: 10
    meta_batch: 4
    train_episodes: 4000
    test_episodes: 1000
    tune: {trials: 20}

  # Trains on natural images, and is evaluated on the same APTOS test episodes.
  retinopathy_across_domains:
    <<: *retinopathy
    train_dataset: mini_imagenet
