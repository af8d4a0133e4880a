# One experiment for each input of a trial id. values.py writes the files that it names.
name: golden
plugins: [shrunken.py]
backbones:
  custom: {architecture: test_resnet, weights: custom.safetensors, mean: [0.4, 0.5, 0.6]}
datasets:
  novel: &table
    kind: csv
    labels: labels.csv
    image_size: 32
    test_classes: [e, f]
    attributes: attributes.csv
  shared: {<<: *table, test_classes: []}
  normal: {<<: *table, normal_class: a}
  masks: {kind: masks, root: masks, image_size: 32}
experiments:
  trained: &trained
    dataset: novel
    backbone: conv4
    learner: &classifiers
      [analogies, anil, centroid, da_ml, data_ml, finetune, fomaml, hallucinator,
       learned_optimizer, linear, maml, mann, matching, meta_lstm, meta_sgd, protomed, protonet,
       relationnet, reptile, semi_protonet, siamese, snail, ta_ml, triplet, zero_shot_protonet,
       zero_shot_relationnet]
    shots: 1
    queries: 1
    seeds: 1
    tune: {shots: 1}
  frozen: {<<: *trained, frozen: true}
  supervised: {<<: *trained, dataset: shared, learner: supervised}
  protonet: &protonet {<<: *trained, learner: protonet, distance: cosine, threads: 2}
  ensemble: {<<: *protonet, backbone: conv4+test_resnet, pretrained: false}
  custom_weights: {<<: *protonet, backbone: custom}
  pretraining: {<<: *protonet, pretraining: [supervised, autoencoder, contrastive, meta]}
  augmentation: {<<: *protonet, augmentation: cutmix+mixup+cutout+intensity+geometric}
  early_stopping: {<<: *protonet, early_stopping: {patience: 2}}
  smote: {<<: *protonet, smote: [support, both], rotations: labels}
  match_on: {<<: *protonet, match_on: view}
  normal_class: {<<: *protonet, dataset: normal}
  patients: {<<: *protonet, shots_in: patients}
  plugin: {<<: *trained, learner: shrunken}
  segmentation: &segmentation
    <<: *trained
    dataset: masks
    backbone: unet
    task: segmentation
    learner: [alpnet, finetune, maml, mean_mask, panet, reptile, ssl_alpnet, warp_augmented]
  registration:
    <<: *segmentation
    task: registration
    learner: [demons, finetune, fomaml, no_warp, reptile, voxelmorph]
  atlas_registration: {<<: *segmentation, task: atlas_registration, learner: voxelmorph}
