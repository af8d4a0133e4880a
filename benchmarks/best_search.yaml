# The candidates for sweeps/best.yaml, evaluated only on the validation classes.
datasets:
  small: {kind: chestxray14, root: data/chestxray14}
  large: {kind: chestxray14, root: data/chestxray14, image_size: 224}
experiments:
  at_128_px: &shared
    dataset: small
    score_on: validation
    backbone: [densenet121, resnet50, mobilenetv2, vit_base, convnext_tiny, dinov2_small]
    learner: [protonet, centroid, linear]
    frozen: true
    shots: 10
    seeds: 3

  at_224_px:
    <<: *shared
    dataset: large
    backbone: [densenet121, mobilenetv2, dinov2_small, densenet121+mobilenetv2+dinov2_small]

  ensembles:
    <<: *shared
    dataset: large
    backbone: [densenet121+convnext_tiny+dinov2_small, densenet121+dinov2_base]

  pretrained_on_base:
    <<: *shared
    backbone: mobilenetv2
    pretraining: [supervised, contrastive]
    pretraining_steps: 250
