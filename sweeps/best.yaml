# The configuration with the best score on the validation classes (benchmarks/best_search.yaml),
# compared with the best single backbone. `match_on: view` removes the view position shortcut.
name: best
datasets:
  chest: {kind: chestxray14, root: data/chestxray14, image_size: 224}
experiments:
  best:
    dataset: chest
    backbone: [densenet121+mobilenetv2+dinov2_small, densenet121]
    learner: protonet
    frozen: true
    shots: 10
    seeds: 10
    match_on: [null, view]
    primary:
      cell: {backbone: densenet121+mobilenetv2+dinov2_small, match_on: view}
      against: {backbone: densenet121}
