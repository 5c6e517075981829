# CUB-200-2011, with 13 global and 95 spatial concepts; and 50 of its classes with latent ones.
#   cctlib reproduce cub cub_ablations latent --fresh
# On laptop: roughly 40 minutes of two cores for the features, then two hours of one for the heads.
# The scores to expect are in results/tables/cub_accuracy.md.
title: CUB-200-2011
task: {classes: 200, global_concepts: 13, spatial_concepts: 95}
default_head: cub-located-cct-boqsa
profiles:
  paper:
    spec:
      data: {name: cub, validation_per_class: 3, crop_to_box: true, augment: flip-rotate-reflect}
      backbone:
        {name: vit_large_patch16_224, stretch: true, interpolation: bilinear, normalise: imagenet, finetune: all}
      train: {epochs: 50, warmup: 10, batch: 16, lr: 1.0e-5, explanation: 1, sparsity: 0.5}
    models:
      linear: {train: {lr: 5.0e-5}}  # ours: the paper has no plain row here
      ct: {train: {lr: 5.0e-5}}
      # The spatial stream on a ViT, as in the released code.
      cct-sa: {head: {spatial_slots: false}}
      cct-isa: {head: {spatial_position: false}}
      cct-boqsa: {head: {spatial_position: false}}
      cct-sealed: &additions  # ours, with what served it on laptop
        data: {all_global: true}
        head: {heads: 4, steps: 1, feature_dropout: 0.5, vote_scale: 100}
        train: {lr: 5.0e-5, explanation: 20, sparsity: 0, given: 0.1, concise: 10}
    rivals:  # ours: the authors ran none here, so these follow their ImageNet sizes
      protopnet: {head: {width: 128}, rival: {prototype_pace: 60}, train: &pushed {lr: 5.0e-5, keep: last}}
      protopool:
        head: {width: 256, vote_scale: 1}
        rival: {original: true, prototype_pace: 3, weights: {orthogonality: 2, l1: 1.0e-4}}
        train: {<<: *pushed, lr: 5.0e-4, backbone_pace: 0.1}
      deformable-protopnet: {rival: {original: true, per_class: 1, prototype_pace: 60}, train: *pushed}
      protopformer: {rival: {original: true}, train: *pushed}
      pipnet: {head: {vote_scale: 100}, rival: {original: true, weights: {alignment: 2.5, early_alignment: 0.5}}, train: *pushed}
      botcl: {rival: {original: true, units: 200}, head: {vote_scale: 100}, train: *pushed}
      cbm: {data: {all_global: true}, head: {vote_scale: 100}, rival: {weights: {concepts: 0.1}}, train: *pushed}
      cem: {data: {all_global: true}, rival: {original: true}, train: *pushed}
    settings:
      mean-patch: &mean {spec: {head: {global_tokens: patches}}, models: {linear: {}}}
      transformer:
        spec:
          backbone: {name: swin_large_patch4_window7_224.ms_in22k}
          head: {global_tokens: patches, spatial_slots: true, spatial_position: true}
          train: {lr: 2.0e-5}
        models: &slots {cct-sa: {}, cct-isa: {}, cct-boqsa: {}}
      convolutional:
        spec:
          backbone: {name: convnext_large.fb_in22k_ft_in1k}
          head: {global_tokens: patches, spatial_slots: true, spatial_position: true}
          train: {lr: 5.0e-5}
        models: *slots
      located: &located {spec: {train: {location: 1}}, models: &one {cct-boqsa: {}}}
      ablation: {models: *one}
      latent:
        spec:
          data: {classes: 50}
          head: &latent {latent_concepts: 20, spatial_slots: true, spatial_position: true}
          train: {explanation: 0, sparsity: 0}
        models: *one
      latent-regularised:
        spec:
          data: {classes: 50}
          head: *latent
          train: {explanation: 0, sparsity: 0, consistency: 10, distinctness: 3, balance: 3}
        models: *one
      shuffled:
        spec: {data: {shuffle_concepts: true}}
        models: &audited {ct: {}, cct-sa: {}, cct-isa: {}, cct-boqsa: {}, cct-sealed: {}}
      untrained: {spec: {train: {epochs: 0}}, models: *audited}
      as-sealed: {spec: *additions, models: {ct: {}}}
      unrelated:
        spec: &unrelated {data: {all_global: false}, head: {spatial_slots: true}}
        models: &sa {cct-sa: {}}
      related:
        spec: &related {data: {all_global: false}, head: {spatial_slots: true, relations: true}}
        models: *sa
    sweeps: &sweeps
      lambda: &sweep
        setting: ablation
        models: [cct-boqsa]
        vary: {train: {explanation: [0, 1, 3, 10, 100, 1000]}}
      rate: {<<: *sweep, vary: {train: {lr: [1.0e-4, 1.0e-3, 1.0e-2, 0.1, 1], explanation: [1, 10, 100]}}}
      steps: {<<: *sweep, models: [cct-sa, cct-boqsa], vary: {head: {steps: [1, 3, 5]}}}
      sparsity: {<<: *sweep, vary: {train: {sparsity: [0, 0.5, 5, 50]}}}
      heads: {<<: *sweep, vary: {head: {heads: [1, 2, 4, 8]}}}
      streams: {<<: *sweep, vary: {head: {streams: [both, global, spatial]}}}
      reads: {<<: *sweep, vary: {head: {slots_read: [summary, patches]}}}
      labels: {<<: *sweep, vary: {data: {labelled: [0.01, 0.03, 0.1, 0.3, 1]}}}
      epochs: {<<: *sweep, models: [ct], vary: {train: {epochs: [50, 150]}}}
      # Each changes one thing about the sealed model.
      sealed-streams: &of_sealed {models: [cct-sealed], seeds: [0], vary: {data: {all_global: [false]}}}
      sealed-reads: &reads {<<: *of_sealed, vary: {head: {slots_read: [patches]}}}
      sealed-sparse: {<<: *of_sealed, vary: {head: {top_k: [10]}}}
      sealed-dropout: {<<: *of_sealed, vary: {head: {feature_dropout: [0]}}}
      sealed-scale: {<<: *of_sealed, vary: {head: {vote_scale: [1]}}}
      sealed-concise: {<<: *of_sealed, vary: {train: {concise: [null]}}}
      sealed-given: {<<: *of_sealed, vary: {train: {given: [0]}}}

  laptop:
    spec:
      data: {name: cub, validation_per_class: 3, crop_to_box: true}
      backbone: {name: facebook/dinov2-small, size: 224, stretch: true, whiten: 0.4}
      head: {width: 224, dropout: 0, spatial_slots: false}
      train:
        {epochs: 8, warmup: 0.5, batch: 128, lr: 2.5e-3, weight_decay: 0.25, smoothing: 0.5,
         explanation: 3, sparsity: 0.5, keep: last}
    models:  # each with its best trial
      linear: {train: {smoothing: 0.2}}
      ct: {train: {lr: 2.0e-2, smoothing: 0.1, weight_decay: 0.5}}
      cct-sa: {}
      cct-isa: {}
      cct-boqsa: {train: {lr: 5.0e-3}}
      cct-sealed: &sealed
        data: {all_global: true}
        head: {width: 128, heads: 4, steps: 1, feature_dropout: 0.5, vote_scale: 100}
        train: &sealed_training
          {epochs: 20, lr: 1.0e-2, weight_decay: 0.1, smoothing: 0.5, explanation: 20, sparsity: 0,
           given: 0.1, concise: 10}
    rivals:  # each with its best trial
      protopnet: {head: {width: 64}, rival: {per_class: 5}, train: {lr: 1.0e-2, smoothing: 0.1}}
      protopool:
        head: {width: 128, vote_scale: 8, feature_dropout: 0.2}
        rival: {weights: {cluster: 0.2}}
        train: {lr: 5.0e-3, smoothing: 0.2}
      deformable-protopnet: {head: {width: 48}, rival: {per_class: 3}, train: {lr: 1.0e-2, smoothing: 0}}
      protopformer: {head: {width: 128, feature_dropout: 0.3}, rival: {per_class: 5}, train: {lr: 2.5e-3, smoothing: 0.1}}
      pipnet:
        head: {width: 128, vote_scale: 30}
        rival: {weights: {alignment: 0.2, tanh: 1}}
        train: {lr: 2.0e-2, epochs: 10, batch: 256, weight_decay: 2, smoothing: 0}
      botcl:
        head: {width: 96, feature_dropout: 0.3}
        rival: {units: 200, weights: {contrast: 1}}
        train: {lr: 5.0e-3, smoothing: 0.2}
      cbm:
        data: {all_global: true}
        head: {width: null, feature_dropout: 0.3}
        rival: {weights: {concepts: 0.1}}
        train: {lr: 5.0e-3, epochs: 20, smoothing: 0}
      cem:
        data: {all_global: true}
        head: {width: 160, feature_dropout: 0.5}
        rival: {weights: {concepts: 0.3}}
        train: {lr: 2.5e-3, epochs: 20, smoothing: 0.2}
    extensions:
      no-slots: {}  # as cct-sa
      cct-interchange: {train: {lr: 5.0e-3, interchange: 1}}  # otherwise as cct-boqsa
      cct-grounded:
        data: {all_global: true}
        backbone: {whiten: 0}
        head: {parts: 16, width: 96, shrinkage: 0.15}
        train:
          {epochs: 2, warmup: 0.2, batch: 32, lr: 4.0e-2, weight_decay: 0, smoothing: 0.1,
           explanation: 0.03, sparsity: 0, location: 1}
    settings:
      # Two changes to CCT that the paper does not try; minutes of one core a run.
      controls: {on_request: true, models: {no-slots: {}, cct-interchange: {}}}
      mean-patch: {<<: *mean, models: {linear: {train: {lr: 5.0e-3, smoothing: 0.5}}}}  # its best trial
      parts:  # no concept labels
        spec:
          data: {all_global: false}
          head: {latent_concepts: 12, parts: 12, width: 64, shrinkage: 0.05, crops: 2}
          train: {epochs: 1, lr: 1.0e-3, explanation: 0, location: 0}
        models: &grounded {cct-grounded: {}}
      parts-50: {extends: parts, spec: {data: {classes: 50}}, models: *grounded}  # as `latent` has
      measured:  # the default of `cctlib train`
        extends: parts
        seeds: [0]  # its classifier is fitted in closed form
        spec: &measured
          head: {latent_concepts: 8, regions: parts, measured: true, background: 0, shrinkage: 0.3, crops: 1}
          train: {epochs: 0}
        models: *grounded
      isolated:  # `cctlib train --isolate`; over an hour of one core for the features
        extends: parts
        on_request: true
        spec: &isolated
          backbone: {trim: true, zoom: 2}
          head: {latent_concepts: 8, regions: parts, isolate: true, background: 0, crops: 1}
        models: *grounded
      shuffled-whole:  # as `shuffled`, with the patches not pooled
        spec: {data: {shuffle_concepts: true}}
        models: &hard {cct-grounded: {}, cbm: {}}
      base:  # DINOv2-B; one to two hours of one core for the features, if it has bfloat16
        on_request: true
        spec: {backbone: {name: vit_base_patch14_reg4_dinov2.lvd142m, bf16: true}}
        models: {linear: {}, ct: {}, cct-sa: {}, cct-sealed: {}, cct-grounded: {}}
      base-parts:
        extends: parts
        on_request: true
        spec: {backbone: {name: vit_base_patch14_reg4_dinov2.lvd142m, bf16: true}}
        models: *grounded
      swin:  # the paper's families, at their smallest; half an hour of one core each for the features
        on_request: true
        spec: {backbone: {name: swin_tiny_patch4_window7_224}}
        models: &five {linear: {}, ct: {}, cct-sa: {}, cct-isa: {}, cct-boqsa: {}}
      convnext:
        on_request: true
        spec: {backbone: {name: convnext_tiny.fb_in22k_ft_in1k}}
        models: *five
      large:  # the paper's own backbone, frozen; two hours of one core for the features
        on_request: true
        spec: {backbone: {name: vit_large_patch16_224.augreg_in21k_ft_in1k, bf16: true}}
        models: {<<: *five, cct-sealed: {}}
      by-image:  # each image's own attributes, in a copy of CUB that has them for only some
        on_request: true
        seeds: [0]
        spec: {data: {by_image: true}}
        models: {ct: {}, cct-sa: {}, cct-grounded: {}}
      located: *located
      ablation:
        spec: {backbone: {pool: 8}, train: {epochs: 4}}
        models: *one
      latent:
        spec: &small
          data: {classes: 50}
          backbone: {whiten: 0}
          head: {<<: *latent, width: 64}
          train: &unlabelled {epochs: 6, batch: 32, lr: 5.0e-3, smoothing: 0, explanation: 0, sparsity: 0}
        models: *one
      latent-regularised:
        spec: {<<: *small, train: {<<: *unlabelled, consistency: 10, distinctness: 3, balance: 3}}
        models: *one
      shuffled:
        spec: {data: {shuffle_concepts: true}, backbone: {pool: 4}}
        models: {ct: {}, cct-sa: {}, cct-sealed: {}}
      untrained: {spec: {backbone: {pool: 4}, train: {epochs: 0}}, models: *audited}
      as-sealed: {spec: *sealed, models: {ct: {}}}
      same-search:  # CT and CCT, each with the best of the same three trials
        on_request: true
        models: {ct: *sealed, cct-sa: {}}  # CCT's first and third trials tie, and it takes the first
      unrelated:
        spec: &both_slots
          data: {all_global: false}
          backbone: {pool: 4}
          head: {spatial_slots: true, width: 96}
          train: {epochs: 6}
        models: *sa
      related:
        spec: {<<: *both_slots, head: {spatial_slots: true, width: 96, relations: true}}
        models: *sa
      original:  # the rivals, closer to their official code: see docs/rivals.md
        on_request: true
        spec: {rival: {original: true}}
        models:  # each with its best trial; docs/rivals.md says which weights are their authors'
          protopool: {rival: {weights: {cluster: 0.8}}}
          deformable-protopnet: {}
          protopformer: {}
          pipnet: {}
          botcl: {rival: {weights: {contrast: 0.1}}, train: {lr: 2.5e-3}}
          cem: {rival: {weights: {concepts: 5}}}
    sweeps:
      <<: *sweeps
      interchange:
        {setting: controls, models: [cct-interchange], seeds: [0], vary: {train: {interchange: [0, 0.1, 1, 10]}}}
      epochs: {<<: *sweep, models: [ct], vary: {train: {epochs: [4, 8, 24]}}}
      sealed-streams: {<<: *of_sealed, spec: {backbone: {pool: 4}}}
      sealed-reads: {<<: *reads, spec: {backbone: {pool: 4}}}
    tuning:
      spec: {backbone: {pool: 4}}
      trials:
        linear: &trials
          - train: {lr: 2.5e-3, smoothing: 0.5}
          - train: {lr: 5.0e-3, smoothing: 0.5}
          - train: {lr: 2.5e-3, smoothing: 0.2}
        ct:
          - train: {lr: 1.0e-2, smoothing: 0.1, weight_decay: 1}
          - train: {lr: 2.0e-2, smoothing: 0.1, weight_decay: 0.5}
          - train: {lr: 2.0e-2, smoothing: 0.3, weight_decay: 0.5}
        cct-sa: *trials
        cct-isa: *trials
        cct-boqsa: *trials
        cct-sealed:
          - train: {lr: 1.0e-2, explanation: 20}
          - train: {lr: 5.0e-3, explanation: 20}
          - train: {lr: 1.0e-2, explanation: 10}
        protopnet: &rates [train: {lr: 2.5e-3}, train: {lr: 5.0e-3}, train: {lr: 1.0e-2}]
        protopool: *rates
        deformable-protopnet: *rates
        protopformer: *rates
        pipnet: &higher [train: {lr: 1.0e-2}, train: {lr: 2.0e-2}, train: {lr: 4.0e-2}]
        botcl: *rates
        cbm: [train: {lr: 5.0e-3}, train: {lr: 1.0e-2}, train: {lr: 2.0e-2}]
        cem: *rates
    more_tuning:
      - {setting: mean-patch, trials: {linear: *trials}}
      - setting: same-search
        trials:  # each names every field that any of them varies
          ct: &same
            - data: {all_global: false}  # CCT's headline recipe
              head: {width: 224, heads: 2, steps: null, feature_dropout: 0, vote_scale: 10}
              train:
                {epochs: 8, lr: 2.5e-3, weight_decay: 0.25, smoothing: 0.5, explanation: 3,
                 sparsity: 0.5, given: 0, concise: null}
            - *sealed
            - {<<: *sealed, train: {<<: *sealed_training, lr: 2.5e-3}}
          cct-sa: *same
      - setting: original
        spec: {backbone: {pool: 4}}
        trials:
          protopool: *rates
          deformable-protopnet: *rates
          protopformer: *rates
          pipnet: *higher
          botcl: *rates
          cem: *rates

  smoke:
    seeds: [0]
    spec:
      data: {name: scenes, validation: 60, train_size: 128, crop_to_box: true}
      backbone:
        name: vit_tiny_patch16_224
        weights: untrained
        options: {depth: 1, embed_dim: 48}
        size: 64
        stretch: true
        whiten: 0.4
      head: {width: 16, spatial_slots: false}
      train: {epochs: 2, batch: 32, lr: 2.0e-2, smoothing: 0.1, explanation: 3, sparsity: 0.5}
    models:
      {linear: {}, ct: {}, cct-sa: {}, cct-isa: {}, cct-boqsa: {},
       cct-sealed: &few_additions {data: {all_global: true}, train: {given: 0.1, concise: 3}}}
    rivals:
      protopnet: &tiny {rival: {per_class: 2}, train: {epochs: 1, keep: last}}
      protopool: {<<: *tiny, rival: {per_class: 2, units: 8}}
      deformable-protopnet: *tiny
      protopformer: *tiny
      pipnet: *tiny
      botcl: *tiny
      cbm: &known {data: {all_global: true}, train: {epochs: 1}}
      cem: *known
    extensions:
      cct-grounded: {data: {all_global: true}, head: {parts: 4}, train: {epochs: 1, location: 1}}
    settings:
      parts: {spec: {data: {all_global: false}, head: {latent_concepts: 4}}, models: *grounded}
      parts-50: {extends: parts, spec: {data: {classes: 5}}, models: *grounded}
      measured: {extends: parts, spec: *measured, models: *grounded}
      isolated: {extends: parts, spec: *isolated, models: *grounded}
      shuffled-whole: {spec: {data: {shuffle_concepts: true}, train: {warmup: 0.5}}, models: *hard}
      mean-patch: *mean
      located: *located
      ablation: {models: *one}
      latent:
        spec: {head: &few {latent_concepts: 4, spatial_slots: true}, train: {explanation: 0, sparsity: 0}}
        models: *one
      latent-regularised:
        spec: {head: *few, train: {explanation: 0, sparsity: 0, consistency: 10, distinctness: 3, balance: 3}}
        models: *one
      shuffled: {spec: {data: {shuffle_concepts: true}}, models: {ct: {}}}
      untrained: {spec: {train: {epochs: 0}}, models: {ct: {}}}
      as-sealed: {spec: *few_additions, models: {ct: {}}}
      unrelated: {spec: *unrelated, models: {cct-sa: {}}}
      related: {spec: *related, models: {cct-sa: {}}}
    tuning:
      trials: {ct: [train: {lr: 2.0e-3}, train: {lr: 2.0e-2}]}
    sweeps:
      <<: *sweeps
      interchange: {models: [cct-interchange], vary: {train: {interchange: [0, 1]}}}
      lambda: {<<: *sweep, vary: {train: {explanation: [0, 3]}}}
      rate: {<<: *sweep, vary: {train: {lr: [2.0e-2, 1.0e+20], explanation: [0, 3]}}}
      steps: {<<: *sweep, vary: {head: {steps: [1]}}}
      sparsity: {<<: *sweep, vary: {train: {sparsity: [0, 0.5]}}}
      heads: {<<: *sweep, vary: {head: {heads: [1, 2]}}}
      streams: {<<: *sweep, vary: {head: {streams: [both, global, spatial]}}}
      reads: {<<: *sweep, vary: {head: {slots_read: [summary, patches]}}}
      labels: {<<: *sweep, vary: {data: {labelled: [0.1, 1]}}}
      epochs: {<<: *sweep, vary: {train: {epochs: [1, 2]}}}
