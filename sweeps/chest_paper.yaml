# The protocol and learning rates of the chest paper (docs/credits.md). Its splits and episodes are
# not patient-disjoint, which the tables flag. Settings that the paper omits have their defaults.
name: chest_paper
datasets:
  chest: {kind: chestxray14, root: data/chestxray14}
experiments:
  # Tables 2 and 3 of the paper.
  backbones: &protocol
    dataset: chest
    backbone: [densenet121, resnet50, mobilenetv2, vit_base, convnext_tiny]
    learner: protonet
    shots: [5, 7, 10]
    frozen: [true, false]  # The paper says "fixed", but its timings suggest training.
    separate_patients: false
    seeds: 10
    published:
      - {source: Table 2, cell: {backbone: densenet121}, by_shots: {5: 0.645, 7: 0.666, 10: 0.681}}
      - {source: Table 2, cell: {backbone: resnet50}, by_shots: {5: 0.637, 7: 0.653, 10: 0.673}}
      - {source: Table 2, cell: {backbone: mobilenetv2}, by_shots: {5: 0.646, 7: 0.647, 10: 0.644}}
      - {source: Table 2, cell: {backbone: vit_base}, by_shots: {5: 0.526, 7: 0.544, 10: 0.543}}
      - {source: Table 2, cell: {backbone: convnext_tiny}, by_shots: {5: 0.54, 7: 0.551, 10: 0.609}}

  # Tables 4 and 5 of the paper.
  learners:
    <<: *protocol
    backbone: densenet121
    learner: [protonet, relationnet, maml, fomaml]
    learner_settings:
      maml: &lion
        {optimizer: lion, outer_lr: 0.01, inner_optimizer: lion, inner_lr: 1e-4, head: learned}
      fomaml: *lion
    published:
      - {source: Table 4, cell: {learner: protonet}, by_shots: {5: 0.672, 7: 0.672, 10: 0.681}}
      - {source: Table 4, cell: {learner: relationnet}, by_shots: {5: 0.502, 7: 0.493, 10: 0.507}}
      - {source: Table 4, cell: {learner: maml}, by_shots: {5: 0.604, 7: 0.608, 10: 0.619}}
      - {source: Table 4, cell: {learner: fomaml}, by_shots: {5: 0.607, 7: 0.618, 10: 0.624}}
