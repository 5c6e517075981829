# ImageNet's first 200 classes, with 50 latent concepts.
# The paper's recipe only: cctlib has no ImageNet loader yet, so it has not run on ImageNet.
title: ImageNet
task: {classes: 200, spatial_concepts: 50}
profiles:
  paper:
    spec:
      data: {name: imagenet, classes: 200, validation_per_class: 50, augment: crop-flip}
      backbone: {name: vit_small_patch16_224, finetune: all}
      head: {latent_concepts: 50}
      train: {epochs: 10, warmup: 10, batch: 256, lr: 1.0e-4, explanation: 0, sparsity: 0}
    models:
      linear: {}
      ct: {train: {lr: 5.0e-5}}
      cct-sa: {}
      cct-isa: {}
      cct-boqsa: {}
