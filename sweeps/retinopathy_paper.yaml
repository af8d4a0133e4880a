# The settings of the retinopathy paper (docs/credits.md), and its supervised baselines.
# Augmented images stay in the split of their source image. To split them at random, add
#   --set 'experiments.*.separate_patients=false'
name: retinopathy_paper
datasets:
  aptos: {kind: aptos2019, root: data/aptos2019, augment_to: 2000, augment_test: true}
  mini_imagenet: {kind: mini_imagenet, root: data/mini_imagenet}
experiments:
  within_aptos: &paper
    dataset: aptos
    backbone: conv4
    learner: [maml, da_ml, ta_ml, data_ml]
    shots: [1, 5, 10, 20]
    omega: 5
    ways: 5
    seeds: 5
    inner_lr: 0.01
    outer_lr: 0.001
    head: learned
    inner_steps: 1
    curve_steps: 10
    task_pool: 500
    meta_batch: 4          # The paper does not state it.
    train_episodes: 40000  # 10,000 iterations of four episodes.
    early_stopping: {patience: 10, every: 1000}
    primary: {metric: accuracy}
    published:
      - &figures
        source: Tables 2 to 5
        metric: accuracy
        cell: {learner: data_ml}
        by_shots: {1: 0.709, 5: 0.775, 10: 0.832, 20: 0.896}
      - {<<: *figures, cell: {learner: da_ml}, by_shots: {1: 0.531, 5: 0.588, 10: 0.657, 20: 0.701}}
      - {<<: *figures, cell: {learner: ta_ml}, by_shots: {1: 0.582, 5: 0.645, 10: 0.709, 20: 0.773}}
      # The paper's text reports MAML's accuracies as differences from the other methods.
      - {<<: *figures, cell: {learner: maml}, by_shots: {1: 0.453, 5: 0.516, 10: 0.569, 20: 0.605}}

  across_domains:
    <<: *paper
    train_dataset: mini_imagenet

  # Supervised training on all training images, or only on the support set. The test episodes are
  # the same as above.
  comparison:
    dataset: aptos
    backbone: [alexnet, vgg16, vgg19, resnet50, googlenet, squeezenet]
    learner: [supervised, finetune]
    pretrained: [true, false]
    shots: [5, 20]
    ways: 5
    seeds: 5
    train_episodes: 10000
    early_stopping: {patience: 10, every: 250}
