# The retinopathy experiments at the paper's learning rates, short enough for a CPU.
datasets:
  aptos: &aptos {kind: aptos2019, root: data/aptos2019, image_size: 56}
  augmented: {<<: *aptos, augment_to: 2000, augment_test: true}
  larger: {<<: *aptos, image_size: 84}
  natural: {kind: folders, root: data/cifar100/test, image_size: 56}  # Replaces Mini-ImageNet.
experiments:
  within_aptos: &short
    dataset: aptos
    backbone: conv4
    learner: [maml, da_ml, ta_ml, data_ml]
    ways: 5
    shots: 5
    queries: 5
    seeds: 3
    omega: 5
    inner_lr: 0.01
    outer_lr: 0.001
    inner_steps: 1
    train_episodes: 500
    test_episodes: 100

  across_domains:
    <<: *short
    train_dataset: natural

  # Measures the data leakage when augmented images of one source image can be in different splits.
  copies:
    <<: *short
    dataset: augmented
    learner: [data_ml, supervised]
    separate_patients: [true, false]

  # A smoke test of each baseline. The scores are not meaningful.
  baselines: &baselines
    dataset: larger
    backbone: [alexnet, vgg16, vgg19, resnet50, googlenet, squeezenet]
    learner: [supervised, finetune]
    pretrained: false
    ways: 5
    shots: 5
    queries: 5
    seeds: 1
    batch_size: 16
    train_episodes: 10
    inner_steps: 3
    test_episodes: 2

  pretrained_baselines:
    <<: *baselines
    backbone: [vgg16, resnet50]
    pretrained: true
