# Small models of the built-in drawn birds, for the teaching notebooks. They need no download.
#   cctlib reproduce attention_to_decision concept_atlas --fresh        about a minute of one core
title: Drawn birds
task: {classes: 6, global_concepts: 12, spatial_concepts: 7}
default_head: scenes-cct-boqsa
profiles:
  laptop: &small
    seeds: [0]
    spec: &spec
      data: {name: scenes, validation: 60}
      backbone:
        name: compact
        weights: untrained
        finetune: all
        size: 64
        options: {channels: 3, stem: [8, 16], dim: 32, depth: 0}  # so that a patch knows only its own place
      head: {dropout: 0, spatial_slots: false}
      train: {epochs: 16, batch: 32, lr: 1.0e-2, smoothing: 0.05, explanation: 3, location: 1, keep: last}
    models: {ct: {}, cct-boqsa: {}, cct-sealed: {head: {steps: 1}, train: {given: 0.3}}}
    settings:
      global:  # for "Your own head": one stream, and three seeds
        seeds: [0, 1, 2]
        spec: {head: {streams: global}}
        models: {ct: {}, cct-boqsa: {}}
      latent:
        spec:
          backbone: {name: vit_tiny_patch16_224, finetune: none, stretch: true, options: null}
          head: {latent_concepts: 8, spatial_slots: true, width: 32}
          train: {explanation: 0, location: 0, consistency: 10, distinctness: 1, balance: 0.3}
        models: {cct-boqsa: {backbone: {options: {patch_size: 8, depth: 1, embed_dim: 24}}}}
  paper: *small
  smoke: {<<: *small, spec: {<<: *spec, train: {epochs: 1, epoch_steps: 2, lr: 1.0e-2}}}
