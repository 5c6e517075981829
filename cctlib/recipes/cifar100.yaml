# CIFAR-100's 20 super-classes, with the 100 fine classes as concepts.
#   cctlib reproduce cifar100 --fresh
# On laptop: roughly an hour of two cores for the features, then an hour of one for the heads.
# The scores to expect are in results/tables/cifar100_accuracy.md.
title: CIFAR-100
task: {classes: 20, global_concepts: 100}
default_head: cifar100-cct-boqsa
profiles:
  paper:
    spec:
      data: {name: cifar100, validation: 5000, augment: resized-crop}
      backbone: {name: vit_tiny_patch16_224, stretch: true, finetune: all}
      train: {epochs: 20, warmup: 10, batch: 64, lr: 5.0e-5, explanation: 1, sparsity: 0.5}
    models: &all {linear: {}, ct: {}, cct-sa: {}, cct-isa: {}, cct-boqsa: {}}

  laptop:
    spec:
      data: {name: cifar100, validation: 5000}
      backbone: {name: facebook/dinov2-small, size: 196, stretch: true, pool: 4}
      head: {width: 96}
      train: {epochs: 8, warmup: 0.5, batch: 128, lr: 1.0e-2, weight_decay: 0.25, explanation: 10, sparsity: 0.5}
    models:  # each with its best trial
      linear: {train: {lr: 3.0e-3}}
      ct: {}
      cct-sa: {train: {explanation: 3}}
      cct-isa: {}
      cct-boqsa: {}
      cct-sealed: {head: {steps: 1}}
    settings:
      shuffled:
        spec: &shuffled {data: {shuffle_concepts: true}}
        models: &audited {ct: {}, cct-sa: {}, cct-isa: {}, cct-boqsa: {}, cct-sealed: {}}
      untrained: {spec: &untrained {train: {epochs: 0}}, models: *audited}
      finetuned:
        spec:
          data: {train_size: 10000, validation: 1000}
          backbone: {name: timm/resnet18.a1_in1k, size: 64, pool: null, finetune: all, whiten: 0}
          head: {heads: 2, dropout: 0.1, feature_dropout: 0, vote_scale: 10, top_k: null}
          train:
            {epochs: 5, batch: 64, lr: 1.0e-3, weight_decay: 0.05, explanation: 10, keep: last,
             given: 0, concise: null}
    sweeps:
      sealed-reads: &sealed
        {models: [cct-sealed], seeds: [0, 1, 2], vary: {head: {slots_read: [summary, patches]}}}
      sealed-sparse: {<<: *sealed, vary: {head: {top_k: [null, 1]}}}
      finetuned-rate:  # its tuning
        setting: finetuned
        models: [linear, ct, cct-sa, cct-isa, cct-boqsa, cct-sealed]
        spec: {evaluate: validation}
        vary: {train: {lr: [1.0e-3, 3.0e-3]}}
    tuning:
      spec: {train: {epochs: 3}}
      trials:
        linear: [train: {lr: 1.0e-3}, train: {lr: 3.0e-3}, train: {lr: 1.0e-2}]
        ct: &three
          - train: {lr: 1.0e-2, explanation: 10}
          - train: {lr: 1.0e-2, explanation: 3}
          - train: {lr: 5.0e-3, explanation: 10}
        cct-sa: *three
        cct-isa: *three
        cct-boqsa: *three
        cct-sealed: *three

  smoke:
    seeds: [0, 1]
    spec:
      data: {name: scenes, validation: 60}
      backbone:
        name: vit_tiny_patch16_224
        weights: untrained
        options: {depth: 1, embed_dim: 48}
        size: 64
        stretch: true
        pool: 2
      head: {width: 16, streams: global}
      train: {epochs: 3, batch: 64, lr: 2.0e-2, explanation: 2, sparsity: 0.5}
    models: *all
    tuning:
      trials:
        ct: &two [train: {lr: 2.0e-3}, train: {lr: 2.0e-2}]
        cct-sa: *two
