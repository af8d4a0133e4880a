# Segmentation of real chest X-rays, in the layout that benchmarks/prepare_lungs.py writes.
datasets:
  without_airways:
    {kind: masks, root: data/lungs, colour: false, image_size: 64, clahe: true, test_classes: Airways}
experiments:
  segmentation:
    dataset: without_airways
    task: segmentation
    backbone: unet_resnet18
    learner: [mean_mask, panet, alpnet, ssl_alpnet, maml, reptile, finetune, warp_augmented]
    shots: 5
    queries: 10
    train_queries: 3
    seeds: 1
    augmentation: geometric+intensity
    schedule: cosine
    train_episodes: 600
    test_episodes: 16
    unlabelled: 5
    learner_settings:
      maml: {inner_steps: 2, train_episodes: 250}
      reptile: {inner_steps: 20, inner_optimizer: adam, inner_lr: 1e-3, train_episodes: 40, optimizer: sgd, outer_lr: 0.1}
      finetune: &tuned {inner_steps: 50, inner_lr: 1e-3}
      warp_augmented: *tuned
