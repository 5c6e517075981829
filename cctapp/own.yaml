# The defaults of `cctlib train`, for a user's own folder.
#   cctlib train FOLDER [--concepts FILE] --out MODEL
title: Your data
task: {classes: 2}  # the folder decides
profiles:
  laptop:
    seeds: [0]
    spec:
      data: {name: folder, validation: 1}  # the folder decides this too
      backbone: {name: facebook/dinov2-small, size: 224, stretch: true}
      head: {width: 64, dropout: 0, spatial_slots: false}
      # An epoch is one pass over the images, or these many steps if that is more.
      train:
        {epochs: 8, epoch_steps: 25, warmup: 0.5, batch: 32, lr: 5.0e-3, weight_decay: 0.25,
         smoothing: 0.1, explanation: 10, location: 1, keep: last, balanced: true}
    models: &all
      linear: {train: {lr: 2.5e-3}}
      ct: {}
      cct-sa: {}
      cct-isa: {}
      cct-boqsa: {}
      cct-sealed:
        head: {steps: 1, heads: 4, vote_scale: 100, feature_dropout: 0.3}
        train: {explanation: 20, smoothing: 0.3, given: 0.1}
      cct-grounded:
        head: {shrinkage: 0.3, feature_dropout: 0.3, least_presence: 0.5}
        train: {epochs: 4, lr: 2.0e-2, weight_decay: 0.01, explanation: 0.3}
    settings: &latent
      latent:
        spec:
          head: {latent_concepts: 12, spatial_slots: true, feature_dropout: 0}
          train: {explanation: 0, location: 0, consistency: 3, distinctness: 1, balance: 1}
        models:
          cct-boqsa: {}
          cct-sealed:  # the class has to pass through its concepts, so it needs more, and freer ones
            {head: {latent_concepts: 32}, train: {consistency: 1, distinctness: 0.3, balance: 0.3}}
          cct-grounded:
            {head: {latent_concepts: 8}, train: {epochs: 1, lr: 1.0e-3, consistency: 0, distinctness: 0, balance: 0}}

  smoke:
    seeds: [0]
    spec:
      data: {name: folder, validation: 1}
      backbone:
        {name: compact, weights: untrained, size: 64, options: {channels: 3, stem: [16, 32], dim: 32, depth: 1}}
      head: {width: 16, dropout: 0, spatial_slots: false}
      train: {epochs: 4, epoch_steps: 15, batch: 32, lr: 2.0e-2, explanation: 3, location: 1, keep: last, balanced: true}
    models: {<<: *all, linear: {}}
    settings: *latent
