# ImageNet's first 200 classes, with 50 latent concepts; and its first 20, with 10.
#   cctlib reproduce imagenet latent --fresh
# On laptop, with 50 images a class: roughly 10 minutes of two cores for the features, then half an
# hour of one for the heads. The whole 200 classes take 27 times as long.
# The scores to expect are in results/tables/imagenet_accuracy.md.
title: ImageNet
task: {classes: 200, spatial_concepts: 50}
profiles:
  paper:
    spec:
      data: {name: imagenet, classes: 200, validation_per_class: 50, augment: stretch-crop-flip}
      backbone:
        {name: vit_small_patch16_224, stretch: true, central: 0.875, interpolation: bilinear,
         normalise: imagenet, finetune: all}
      head: {latent_concepts: 50}
      train: {epochs: 10, warmup: 10, batch: 256, lr: 1.0e-4, explanation: 0, sparsity: 0}
    models:
      linear: {}
      ct: {train: {lr: 5.0e-5}}
      cct-sa: {}
      cct-isa: {}
      cct-boqsa: {}
    rivals:  # sizes, batches and epochs as the authors ran them; BotCL's, and missing rates, are ours
      protopnet:
        head: {width: 128}
        rival: {prototype_pace: 30}
        train: &pushed {batch: 80, epochs: 100, lr: 1.0e-4, keep: last}
      protopool:
        head: {width: 256, vote_scale: 1}
        rival: {original: true, prototype_pace: 3, weights: {orthogonality: 2, l1: 1.0e-4}}
        train: {<<: *pushed, epochs: 20, lr: 1.0e-3, backbone_pace: 0.1}
      deformable-protopnet: {rival: {original: true, per_class: 1, prototype_pace: 30}, train: *pushed}
      protopformer: {rival: {original: true}, train: {batch: 64, epochs: 10, warmup: 1, lr: 4.0e-4}}
      pipnet:
        head: {vote_scale: 100}
        rival: {original: true, weights: {alignment: 2.5, early_alignment: 0.5}}
        train: {batch: 16, epochs: 10, warmup: 1, lr: 5.0e-4}
      botcl: {rival: {original: true, units: 200}, train: {epochs: 60, lr: 1.0e-4}}
    settings:
      released:  # the models above follow the printed method; these, the authors' code
        models: &released
          cct-sa: {head: {spatial_slots: false}}  # so it has CT's architecture
          cct-isa: {head: {spatial_position: false}}
          cct-boqsa: {head: {spatial_position: false, steps: 2}}
      12-heads: {spec: {backbone: {options: {num_heads: 12}}}, models: {linear: {}}}
      mean-patch: &mean {spec: {head: {global_tokens: patches}}, models: {linear: {}}}
      latent:
        spec: {data: {classes: 20}, head: {latent_concepts: 10}}
        models: &one {cct-boqsa: {}}
      latent-regularised:
        spec:
          data: {classes: 20}
          head: {latent_concepts: 10}
          train: {consistency: 10, distinctness: 3, balance: 3}
        models: *one
    sweeps:
      classes: &classes
        models: [linear, ct, cct-boqsa]
        vary: {data: {classes: [100, 200, 400, 600, 800, 1000]}}
      concepts: &concepts
        models: [ct, cct-boqsa]
        spec: {data: {classes: 1000}}
        vary: {head: {latent_concepts: [10, 25, 50, 100, 150]}}

  laptop:
    spec:
      data: {name: imagenet, classes: 200, validation_per_class: 50}
      backbone: {name: facebook/dinov2-small, size: 168, stretch: true, pool: 4}
      head: {latent_concepts: 50, width: 96, dropout: 0}
      train:
        {epochs: 5, warmup: 0.5, batch: 128, lr: 5.0e-3, weight_decay: 0.25, smoothing: 0.3,
         explanation: 0, sparsity: 0, keep: last}
    models:  # each with its best trial
      linear: {train: {lr: 2.5e-3}}
      ct: {train: {lr: 1.0e-2, epochs: 25}}  # it learns slowly, and its epochs cost little
      cct-sa: {train: {lr: 1.0e-2}}
      cct-isa: {train: {lr: 1.0e-2}}
      cct-boqsa: {}
    rivals:  # each with its best trial
      protopnet: {head: {width: 96, feature_dropout: 0.1}, rival: {per_class: 5}, train: {lr: 5.0e-3, epochs: 8, smoothing: 0.1}}
      protopool:
        head: {width: 128, vote_scale: 8, feature_dropout: 0.2}
        rival: {units: 400, weights: {cluster: 0.1, separation: 0.01}}
        train: {lr: 1.0e-2, epochs: 8, smoothing: 0.2}
      deformable-protopnet: {head: {width: 64}, rival: {per_class: 2}, train: {lr: 5.0e-3, epochs: 8, smoothing: 0}}
      protopformer: {head: {width: 128, feature_dropout: 0.2}, rival: {per_class: 5}, train: {lr: 2.5e-3, epochs: 8, smoothing: 0.1}}
      pipnet:
        head: {width: 128, vote_scale: 100}
        rival: {units: 768, weights: {alignment: 0.2}}
        train: {lr: 5.0e-3, epochs: 12, batch: 256, weight_decay: 2, smoothing: 0}
      botcl:
        head: {width: 128, feature_dropout: 0.2}
        rival: {units: 200, weights: {contrast: 1}}
        train: {lr: 5.0e-3, epochs: 8, smoothing: 0.2}
    extensions:
      cct-grounded:
        head: {crops: 0}
        train: {epochs: 1, warmup: 0.2, batch: 32, lr: 1.0e-3, weight_decay: 0, smoothing: 0.1}
    tuning:
      spec: {data: {classes: 100}}
      trials:
        linear: [train: {lr: 1.0e-3}, train: {lr: 2.5e-3}, train: {lr: 5.0e-3}]
        ct: &rates [train: {lr: 5.0e-3}, train: {lr: 1.0e-2}, train: {lr: 2.0e-2}]
        cct-sa: *rates
        cct-isa: *rates
        cct-boqsa: *rates
        protopnet: &lower [train: {lr: 2.5e-3}, train: {lr: 5.0e-3}, train: {lr: 1.0e-2}]
        protopool: *lower
        deformable-protopnet: *lower
        protopformer: *lower
        pipnet: &whole  # on all the classes: its best rate for 100 is far too high for 200
          - {data: {classes: 200}, train: {lr: 2.5e-3}}
          - {data: {classes: 200}, train: {lr: 5.0e-3}}
          - {data: {classes: 200}, train: {lr: 1.0e-2}}
        botcl: *lower
    more_tuning:
      - {setting: mean-patch, spec: {data: {classes: 100}}, trials: {linear: *rates}}
      - setting: original
        spec: {data: {classes: 100}}
        trials:
          protopool: *lower
          deformable-protopnet: *lower
          protopformer: *lower
          pipnet: *whole
          botcl: *lower
    settings:
      mean-patch: {<<: *mean, models: {linear: {train: {lr: 5.0e-3}}}}  # its best trial
      parts:
        spec: {backbone: {pool: null}, head: {latent_concepts: 12}}
        models: &grounded {cct-grounded: {}}
      released: {models: *released}
      vit-small:  # the paper's backbone, frozen; twenty minutes of one core for the features
        on_request: true
        spec: {backbone: {name: vit_small_patch16_224, size: null}}
      vit-small-12-heads:  # the plain ViT as the released code builds it
        extends: vit-small
        on_request: true
        spec: {backbone: {options: {num_heads: 12}}}
        models: {linear: {}}
      latent:
        spec: &small
          data: {classes: 20}
          backbone: {size: 224, pool: null}
          head: {latent_concepts: 10, width: 64}
          train: &unlabelled {epochs: 8, batch: 32, lr: 5.0e-3, smoothing: 0}
        models: *one
      latent-regularised:
        spec: {<<: *small, train: {<<: *unlabelled, consistency: 10, distinctness: 3, balance: 3}}
        models: *one
      original:  # the rivals, closer to their official code: see docs/rivals.md
        on_request: true
        spec: {rival: {original: true}}
        models:  # each with its best trial; docs/rivals.md says which weights are their authors'
          protopool: {rival: {weights: {cluster: 0.8, separation: 0.08}}, train: {lr: 2.5e-3}}
          deformable-protopnet: {train: {lr: 1.0e-2}}
          protopformer: {}
          pipnet: {train: {lr: 1.0e-2}}
          botcl: {rival: {weights: {contrast: 0.1}}, train: {lr: 5.0e-3}}
    sweeps:
      classes:
        <<: *classes
        spec: {train: {epoch_steps: 50}}  # as many steps as 200 classes get, or few would starve
        vary: {data: {classes: [10, 25, 50, 100, 200]}}
      concepts: {<<: *concepts, spec: {}, vary: {head: {latent_concepts: [10, 25, 50, 100, 150]}}}

  smoke:
    seeds: [0]
    spec:
      data: {name: scenes, validation: 60, train_size: 128}
      backbone:
        name: vit_tiny_patch16_224
        weights: untrained
        options: {depth: 1, embed_dim: 48}
        size: 64
        stretch: true
      head: {latent_concepts: 5, width: 16}
      train: {epochs: 2, batch: 32, lr: 2.0e-2, explanation: 0}
    models: {linear: {}, ct: {}, cct-sa: {}, cct-isa: {}, cct-boqsa: {}}
    rivals: {protopformer: {rival: {per_class: 2}}}
    extensions: {cct-grounded: {train: {epochs: 1}}}
    settings:
      released: {models: *released}
      parts: {spec: {head: {latent_concepts: 4}}, models: *grounded}
      mean-patch: *mean
      latent: {spec: {head: {latent_concepts: 3}}, models: *one}
      latent-regularised:
        spec: {head: {latent_concepts: 3}, train: {consistency: 10, distinctness: 3, balance: 3}}
        models: *one
    sweeps:
      classes: {<<: *classes, vary: {data: {classes: [3, 6]}}}
      concepts: {<<: *concepts, spec: {}, vary: {head: {latent_concepts: [3, 5]}}}
