# MNIST, odd or even, with the digit as the concept.
#   cctlib reproduce mnist --fresh
# On laptop: roughly two hours of one core.
# The scores to expect are in results/tables/mnist_accuracy.md.
title: MNIST
task: {classes: 2, global_concepts: 10}
default_head: mnist-cct-sa
profiles:
  paper:
    spec:
      data: {name: mnist, validation: 5000}
      backbone: {name: compact, weights: untrained, finetune: all}
      train: {epochs: 10, warmup: 1, batch: 32, lr: 1.0e-3, explanation: 2}
    models:
      linear: {}
      ct: {train: {lr: 4.0e-4}}
      cct-sa: {}
      cct-isa: {}
      cct-boqsa: {}
      cct-sealed: {head: {steps: 1}}
    train_sizes: &sizes [100, 200, 500, 1000, 3000]
    settings:
      few-images:
        spec: {data: {validation: 500}, train: {epochs: 150, warmup: 20}}
        models: {ct: {}, cct-sa: {}}
      swapped-rates:  # the smallest set, with each model at the other's learning rate
        extends: few-images
        spec: {data: {train_size: 100}}
        models: {ct: {train: {lr: 1.0e-3}}, cct-sa: {train: {lr: 4.0e-4}}}
      shuffled:
        spec: {data: {shuffle_concepts: true}}
        models: &audited {ct: {}, cct-sa: {}, cct-isa: {}, cct-boqsa: {}, cct-sealed: {}}
      untrained: &untrained {spec: {train: {epochs: 0}}, models: *audited}

  laptop:
    spec:
      data: {name: mnist, validation: 5000}
      backbone:  # 16 tokens of width 64, where the paper has 196 of width 128
        {name: compact, weights: untrained, finetune: all, options: {stem: [16, 32], dim: 64, dropout: 0}}
      # Six passes over the data, validated after each half.
      train: {epochs: 12, epoch_steps: 430, warmup: 1, batch: 64, lr: 2.0e-3, explanation: 2}
    models: &alike
      {linear: {}, ct: {}, cct-sa: {}, cct-isa: {}, cct-boqsa: {}, cct-sealed: {head: {steps: 1}}}
    extensions: &controls
      no-slots: {}
      cct-interchange: {train: {interchange: 1}}
    sweeps:
      interchange:
        {setting: controls, models: [cct-interchange], seeds: [0], vary: {train: {interchange: [0.1, 1, 10]}}}
    train_sizes: *sizes
    settings:
      # Two changes to CCT that the paper does not try; minutes of one core a run.
      controls: {on_request: true, models: {no-slots: {}, cct-interchange: {}}}
      few-images:  # 1,000 steps at every size
        spec: {train: {epochs: 8, epoch_steps: 125, batch: 32}}
        models:
          ct: {train: {lr: 1.0e-2}}
          cct-sa: {train: {lr: 1.0e-2}}
      shuffled:  # one pass over the data
        spec: {data: {shuffle_concepts: true}, train: {epochs: 2, warmup: 0.25}}
        models: {ct: {}, cct-sa: {}, cct-sealed: {}}
      untrained: *untrained
    tuning:
      setting: few-images
      spec: {data: {train_size: 500}}
      trials:
        ct: &rates [train: {lr: 4.0e-4}, train: {lr: 1.0e-3}, train: {lr: 3.0e-3}, train: {lr: 1.0e-2}]
        cct-sa: *rates

  smoke:
    seeds: [0, 1]
    spec:
      data: {name: digits, validation: 200}
      backbone: {name: compact, weights: untrained, finetune: all, size: 8, options: {dim: 16, depth: 1}}
      train: {epochs: 2, epoch_steps: 5, batch: 32, lr: 1.0e-2, explanation: 2}
    models: *alike
    extensions: *controls
    sweeps:
      interchange: {models: [cct-interchange], seeds: [0], vary: {train: {interchange: [0.1, 1]}}}
    train_sizes: [50, 200]
    settings:
      controls: {seeds: [0], models: {no-slots: {}, cct-interchange: {}}}
      few-images: {spec: {train: {batch: 16}}, models: {ct: {}, cct-sa: {}}}
      shuffled: {spec: {data: {shuffle_concepts: true}}, models: {ct: {}}}
      untrained: {<<: *untrained, models: {ct: {}}}
    tuning:
      setting: few-images
      trials:
        ct: &two [train: {lr: 1.0e-3}, train: {lr: 1.0e-2}]
        cct-sa: *two
