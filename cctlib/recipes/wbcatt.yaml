# WBCAtt: five types of white blood cell, with 11 attributes that were labelled cell by cell.
#   cctlib reproduce blood_cells --fresh
# On laptop: roughly 12 minutes of two cores for the features, then 15 of one for the heads.
# The scores to expect are in results/tables/wbcatt_accuracy.md.
title: WBCAtt
task: {classes: 5, global_concepts: 31}
default_head: wbcatt-cct-grounded
profiles:
  laptop: &frozen
    spec:
      data: {name: wbcatt, validation: 1030}  # as published
      # The cell lies in the middle of the image.
      backbone: {name: vit_small_patch14_reg4_dinov2.lvd142m, size: 168, stretch: true, central: 0.6, whiten: 0.4}
      head: {width: 128, dropout: 0}
      train: {epochs: 12, warmup: 0.5, batch: 128, lr: 5.0e-3, weight_decay: 0.1, smoothing: 0.05, explanation: 20, keep: last}
    models:
      linear: {train: {explanation: 1}}
      ct: {}
      cct-sa: {}
      cct-sealed: {head: {steps: 1, heads: 4, vote_scale: 100, feature_dropout: 0.15}, train: {given: 0.1}}
      cct-grounded:
        backbone: {whiten: 0}
        head: {parts: 6, width: 256, feature_dropout: 0.15}
        train: {epochs: 6, batch: 32, explanation: 1}
    rivals:
      cbm: {head: {width: 256, feature_dropout: 0.15}}
      cem: {head: {feature_dropout: 0.15}}
