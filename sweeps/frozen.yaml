# The 1,000-trial chest X-ray grid with frozen backbones, for a laptop.
name: frozen
datasets:
  chest: {kind: chestxray14, root: data/chestxray14}
experiments:
  chest:
    dataset: chest
    backbone: [densenet121, resnet50, mobilenetv2, vit_base, convnext_tiny]
    learner: [protonet, relationnet, maml, fomaml]
    shots: [1, 5, 7, 10, 20]
    seeds: 10
    frozen: true
    tune: {trials: 20}
