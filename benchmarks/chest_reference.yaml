# Frozen ProtoNet with and without patient-disjoint sampling, for comparison with an independent
# implementation.
datasets:
  chest: {kind: chestxray14, root: data/chestxray14}
experiments:
  reference:
    dataset: chest
    backbone: [densenet121, resnet50, mobilenetv2, vit_base, convnext_tiny]
    learner: protonet
    shots: [1, 5, 10]
    separate_patients: [true, false]
    frozen: true
