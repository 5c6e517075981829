# Odd or even on the built-in 8 x 8 digits, trained from scratch in the quickstart.
#   cctlib reproduce quickstart        two cores, under a minute, above 95% for CT and CCT
title: Digits
task: {classes: 2, global_concepts: 10}
profiles:
  laptop: &small
    seeds: [0]
    spec:
      data: {name: digits, validation: 200}
      backbone: {name: compact, weights: untrained, size: 8, options: {dim: 64, stem: [32]}, finetune: all}
      train: {epochs: 16, batch: 32, lr: 5.0e-3, explanation: 10}
    models: {ct: {}, cct-sa: {}}
    sweeps:
      grid: &grid  # 300 steps at every size, for "What lambda buys"
        models: [ct, cct-sa]
        spec: {backbone: {options: {dim: 32, depth: 1, dropout: 0}}, train: {epochs: 3, epoch_steps: 100, keep: last}}
        vary: {train: {explanation: [0, 0.1, 1, 10, 100]}, data: {train_size: [30, 100, 300, 1000]}}
  smoke:
    <<: *small
    sweeps:
      grid:
        <<: *grid
        spec: {train: {epochs: 1, epoch_steps: 2}}
        vary: {train: {explanation: [0, 10]}, data: {train_size: [30, 100]}}
  paper: *small
