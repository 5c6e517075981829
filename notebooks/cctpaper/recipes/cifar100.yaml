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
      backbone: {name: vit_tiny_patch16_224, stretch: true, interpolation: bilinear, finetune: all}
      train: {epochs: 20, warmup: 10, batch: 64, lr: 5.0e-5, explanation: 1, sparsity: 0.5}
    models: &all
      {linear: {}, ct: {}, cct-sa: {}, cct-isa: {}, cct-boqsa: {}, cct-sealed: {head: {steps: 1}}}
    rivals:  # sizes, batches and epochs as the authors ran them; where they give no rate, it is ours
      protopnet:
        head: {width: 128}
        rival: {per_class: 50, prototype_pace: 30}
        train: &pushed {batch: 80, epochs: 100, lr: 1.0e-4, keep: last}
      protopool:
        head: {width: 256, vote_scale: 1}
        rival: {original: true, prototype_pace: 3, weights: {orthogonality: 2, l1: 1.0e-4}}
        train: {<<: *pushed, epochs: 30, lr: 1.0e-3, backbone_pace: 0.1}
      deformable-protopnet: {rival: {original: true, per_class: 5, prototype_pace: 30}, train: *pushed}
      protopformer: {rival: {original: true, per_class: 100}, train: {epochs: 50, lr: 4.0e-4}}
      pipnet: {head: {vote_scale: 100}, rival: {original: true, weights: {alignment: 2.5, early_alignment: 0.5}}, train: {epochs: 10, warmup: 1, lr: 5.0e-4}}
      botcl: {rival: {original: true, units: 10}, train: {epochs: 60, lr: 1.0e-4}}
      hierarchical: &wide  # Zagoruyko and Komodakis's settings
        data: {augment: pad-flip}
        backbone: {name: wide-resnet, weights: untrained}
        train: {epochs: 200, warmup: 0, batch: 128, lr: 0.1, weight_decay: 5.0e-4, optimiser: sgd, schedule: steps}
      dl2: *wide
      multiplexnet: *wide
      cbm: {head: {vote_scale: 100}}
      cem: {rival: {original: true}}
    extensions: {no-slots: {}, cct-interchange: {train: {interchange: 1}}}
    settings:
      controls: {models: {no-slots: {}, cct-interchange: {}}}  # changes that the paper does not try
      12-heads: {spec: {backbone: {options: {num_heads: 12}}}, models: {linear: {}}}
      wide-resnet: {spec: *wide, models: {linear: {}}}
      shuffled:
        spec: {data: {shuffle_concepts: true}}
        models: &audited {ct: {}, cct-sa: {}, cct-isa: {}, cct-boqsa: {}, cct-sealed: {}}
      untrained: &untrained {spec: {train: {epochs: 0}}, models: *audited}
      finetuned: {models: &compared {ct: {}, cct-sa: {}, cct-boqsa: {}, cct-sealed: {}}}  # the main runs are
      as-sealed: {spec: &dropped {head: {feature_dropout: 0.15}}, models: {ct: {}}}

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
      cct-sealed:
        <<: &sealed
          {backbone: {whiten: 0.4}, head: {steps: 1, dropout: 0, feature_dropout: 0.15, vote_scale: 3}}
        train: {lr: 5.0e-3}
    rivals:  # each with its best trial
      protopnet: {head: {width: 64}, train: {lr: 1.0e-2, keep: last}}
      protopool: {head: {width: 64, vote_scale: 2}, rival: {weights: {cluster: 0.2}}, train: {lr: 3.0e-3, keep: last}}
      deformable-protopnet: {head: {width: 32}, rival: {per_class: 5}, train: {lr: 1.0e-2, keep: last}}
      protopformer: {head: {width: 64}, train: {lr: 3.0e-3, keep: last}}
      pipnet: {head: {width: 64, vote_scale: 30}, rival: {units: 200, weights: {alignment: 0.2}}, train: {lr: 1.0e-2, keep: last}}
      botcl: {head: {width: 64}, rival: {units: 50}, train: {lr: 1.0e-2, keep: last}}
      hierarchical: {train: {lr: 3.0e-3, keep: last}}
      dl2: {train: {lr: 3.0e-3, keep: last}}
      multiplexnet: {train: {lr: 3.0e-3, keep: last}}
      cbm: {head: {width: null}, train: {lr: 3.0e-3, keep: last}}
      cem: {train: {lr: 3.0e-3, keep: last}}
    extensions:
      no-slots: {train: {explanation: 3}}  # as cct-sa
      cct-interchange: {train: {interchange: 1}}  # otherwise as cct-boqsa
      cct-grounded:  # with its best trial
        head: {parts: 4, width: 256, feature_dropout: 0.3}
        train: {epochs: 4, lr: 5.0e-3, weight_decay: 0.1, smoothing: 0.05, explanation: 1, sparsity: 0}
    settings:
      # Two changes to CCT that the paper does not try; minutes of one core a run.
      controls: {on_request: true, models: {no-slots: {}, cct-interchange: {}}}
      grounded:  # its regions want a finer grid than the others read; an hour or two for the features
        on_request: true
        spec: {backbone: {pool: 7, bf16: true}}
        models: {cct-grounded: {}}
      as-sealed: {spec: *sealed, models: {ct: {}}}
      shuffled:
        spec: {data: {shuffle_concepts: true}, train: {epochs: 1, warmup: 0.125}}
        models: {ct: {}, cct-sa: {}, cct-sealed: {}}
      untrained: *untrained
      finetuned:
        spec:
          data: {classes: 5, train_size: 2000, validation: 300}
          backbone: {name: timm/resnet18.a1_in1k, size: 64, pool: null, finetune: all, whiten: 0}
          head: {dropout: 0, feature_dropout: 0, vote_scale: 10}
          train:
            {epochs: 3, batch: 32, lr: 1.5e-3, weight_decay: 0.05, explanation: 10, keep: last}
        models: *compared
      short:  # the paper's network, loss and augmentation; up to an hour of one core a run
        extends: paper
        on_request: true
        # One rate for all, as in the paper: the geometric mean of these four's best trials.
        spec: {backbone: {size: 112}, train: {epochs: 2, warmup: 0.25, lr: 2.4e-4}}
        models: {linear: {}, ct: {}, cct-sa: {}, cct-sealed: {head: {vote_scale: 100}}}
      short-12-heads:  # the plain ViT as the released code builds it
        extends: short
        on_request: true
        spec: {backbone: {options: {num_heads: 12}}}
        models: {linear: {}}
      short-224:  # at the paper's size; up to four hours of one core a run
        extends: short
        on_request: true
        seeds: [0]
        spec: {backbone: {size: null}}
        models: {linear: {}, ct: {}, cct-sa: {}, cct-sealed: {}}
      short-224-12-heads:
        extends: short-12-heads
        on_request: true
        seeds: [0]
        spec: {backbone: {size: null}}
        models: {linear: {}}
      original:  # the rivals, closer to their official code: see docs/rivals.md
        on_request: true
        spec: {rival: {original: true}}
        models:  # each with its best trial; docs/rivals.md says which weights are their authors'
          protopool: {rival: {weights: {cluster: 0.8}}, train: {lr: 1.0e-2}}
          deformable-protopnet: {train: {lr: 3.0e-3}}
          protopformer: {train: {lr: 1.0e-3}}
          pipnet: {}
          botcl: {train: {lr: 1.0e-3}}
          multiplexnet: {}
          cem: {}
    sweeps:
      interchange:
        {setting: controls, models: [cct-interchange], seeds: [0], vary: {train: {interchange: [0.1, 1, 10]}}}
    more_tuning:
      - setting: short
        spec: &brief {data: {validation: 1000}, train: {epochs: 1, epoch_steps: 75, warmup: 0.125}}
        trials:
          linear: &slow [train: {lr: 1.0e-4}, train: {lr: 2.0e-4}, train: {lr: 4.0e-4}]
          ct: *slow
          cct-sa: *slow
          cct-sealed: *slow
      - {setting: short-12-heads, spec: *brief, trials: {linear: *slow}}
      - setting: grounded
        spec: {train: {epochs: 3}}
        trials: {cct-grounded: [train: {lr: 2.5e-3}, train: {lr: 5.0e-3}, train: {lr: 1.0e-2}]}
      - setting: original
        spec: {train: {epochs: 3}}
        trials:
          protopool: &rates [train: {lr: 1.0e-3}, train: {lr: 3.0e-3}, train: {lr: 1.0e-2}]
          deformable-protopnet: *rates
          protopformer: *rates
          pipnet: *rates
          botcl: *rates
          multiplexnet: *rates
          cem: *rates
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
        protopnet: *rates
        protopool: *rates
        deformable-protopnet: *rates
        protopformer: *rates
        pipnet: *rates
        botcl: *rates
        hierarchical: *rates
        dl2: *rates
        multiplexnet: *rates
        cbm: *rates
        cem: *rates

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
    rivals:
      protopnet: &tiny {data: {train_size: 64}, rival: {per_class: 2}, train: {epochs: 1, keep: last}}
      hierarchical: *tiny
      dl2: *tiny
      multiplexnet: *tiny
      cbm: *tiny
      cem: *tiny
    extensions:
      cct-interchange: {train: {interchange: 1}}
    sweeps:
      interchange: {models: [cct-interchange], seeds: [0], vary: {train: {interchange: [0.1, 1]}}}
    settings:
      wide-resnet:
        spec:
          data: {train_size: 64}
          backbone: {name: wide-resnet, options: null, size: 16, pool: null, finetune: all}
          train: {epochs: 1}
        models: {linear: {backbone: {options: {depth: 10, widen: 1}}}}
      shuffled: {spec: {data: {shuffle_concepts: true}}, models: {ct: {}}}
      untrained: {<<: *untrained, models: {ct: {}}}
      as-sealed: {spec: *dropped, models: {ct: {}}}
      finetuned:
        spec: {data: {classes: 3}, backbone: {finetune: all}, train: {epochs: 1}}
        models: {cct-sealed: {}}
      short:
        seeds: [0]
        spec:
          data: {augment: resized-crop}
          backbone: {interpolation: bilinear, finetune: all}
          train: {epochs: 1, epoch_steps: 2, lr: 2.0e-3}
        models: {linear: {}, ct: {}, cct-sa: {}, cct-sealed: {}}
      short-12-heads:
        extends: short
        seeds: [0]
        spec: {backbone: {options: {num_heads: 12}}}
        models: {linear: {}}
    tuning:
      trials:
        ct: &two [train: {lr: 2.0e-3}, train: {lr: 2.0e-2}]
        cct-sa: *two
