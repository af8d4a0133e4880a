# Few-shot registration of synthetic X-rays. docs/masks.md shows how to run it on real images.
name: registration
datasets:
  images: {kind: phantom, masks: true, patients: 140, image_size: 48}
experiments:
  known_deformations: &shared
    dataset: images
    task: registration
    backbone: unet
    # Two baselines, one-shot training on the pair, weak supervision from the support masks, and
    # two meta-learned initializations.
    learner: [no_warp, demons, finetune, voxelmorph, fomaml, reptile]
    shots: 3
    queries: 2
    seeds: 2
    train_episodes: 60
    test_episodes: 6
    primary: {metric: landmark_error}
    learner_settings:
      voxelmorph: {train_episodes: 400, inner_lr: 1e-4}
      reptile: {inner_steps: 10, train_episodes: 30}

  between_patients:
    <<: *shared
    task: atlas_registration
    primary: {metric: dice}
