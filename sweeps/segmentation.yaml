# Few-shot segmentation of synthetic X-rays. The heart masks are held out from training.
# docs/masks.md shows how to run it on real images.
name: segmentation
datasets:
  images: {kind: phantom, masks: true, patients: 140, image_size: 48, test_classes: [heart]}
experiments:
  segmentation:
    dataset: images
    task: segmentation
    backbone: unet
    learner: [mean_mask, panet, alpnet, ssl_alpnet, maml, reptile, finetune, warp_augmented]
    shots: [1, 5]
    queries: 2
    seeds: 2
    train_episodes: 100
    test_episodes: 12
    unlabelled: 5
    learner_settings:
      maml: {inner_steps: 2}
      reptile: {inner_steps: 10, inner_optimizer: adam, train_episodes: 20}
      finetune: {inner_steps: 30}
      warp_augmented: {inner_steps: 30}
