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
  smoke: *small
  paper: *small
