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
    models:  # each with its best trial
      linear: {train: {explanation: 1}}
      ct: {head: {feature_dropout: 0.15}, train: {epochs: 24, lr: 1.0e-2}}
      cct-sa: {head: {feature_dropout: 0.15}, train: {lr: 1.0e-2}}
      cct-sealed: {head: {steps: 1, heads: 4, vote_scale: 100, feature_dropout: 0.15}, train: {epochs: 24, lr: 1.0e-2, given: 0.1}}
      cct-grounded:
        backbone: {whiten: 0}
        head: {parts: 12, width: 256, feature_dropout: 0.3}
        train: {epochs: 4, batch: 64, explanation: 1}
    rivals:  # each with its best trial
      cbm: {head: {width: 256, feature_dropout: 0.15}, train: {lr: 2.5e-3}}
      cem: {head: {feature_dropout: 0.15}, train: {lr: 2.5e-3}}
    settings: &control
      shuffled:
        spec: {data: {shuffle_concepts: true}}
        models: {cct-sealed: {}, cct-grounded: {}, cbm: {}}
    tuning:  # three rates, and then the best of them for twice as long
      spec: {train: {epochs: 12}}
      trials:
        linear:
          - &low {train: {lr: 2.5e-3}}
          - &mid {train: {lr: 5.0e-3}}
          - &high {train: {lr: 1.0e-2}}
          - train: {lr: 5.0e-3, epochs: 24}
        ct: &fast [*low, *mid, *high, train: {lr: 1.0e-2, epochs: 24}]
        cct-sa: *fast
        cct-sealed: *fast
        cct-grounded:
          - train: {lr: 2.5e-3, epochs: 4}
          - train: {lr: 5.0e-3, epochs: 4}
          - train: {lr: 1.0e-2, epochs: 4}
          - train: {lr: 5.0e-3, epochs: 8}
        cbm: &slow [*low, *mid, *high, train: {lr: 2.5e-3, epochs: 24}]
        cem: *slow

  paper: *frozen  # the paper has no such experiment

  smoke:
    seeds: [0]
    spec:
      data: {name: scenes, validation: 60, train_size: 128, all_global: true}
      backbone:
        {name: vit_tiny_patch16_224, weights: untrained, options: {depth: 1, embed_dim: 48}, size: 64, stretch: true}
      head: {width: 16, parts: 4}
      train: {epochs: 1, batch: 32, lr: 2.0e-2}
    models: {linear: {}, cct-sealed: {}, cct-grounded: {}}
    rivals: {cbm: {}}
    settings: *control
