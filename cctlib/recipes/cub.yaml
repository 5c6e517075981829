# CUB-200-2011, with 13 global and 95 spatial concepts.
# The paper's recipe only: cctlib has no CUB loader yet, so it has not run on birds.
title: CUB-200-2011
task: {classes: 200, global_concepts: 13, spatial_concepts: 95}
profiles:
  paper:
    spec:
      data: {name: cub, validation_per_class: 3, crop_to_box: true, augment: flip-rotate}
      backbone: {name: vit_large_patch16_224, stretch: true, finetune: all}
      train: {epochs: 50, warmup: 10, batch: 16, lr: 1.0e-5, explanation: 1, sparsity: 0.5}
    models:
      ct: {train: {lr: 5.0e-5}}
      # The spatial stream on a ViT, as in the released code.
      cct-sa: {head: {spatial_slots: false}}
      cct-isa: {head: {spatial_position: false}}
      cct-boqsa: {head: {spatial_position: false}}
    settings:
      swin:
        spec:
          backbone: {name: swin_large_patch4_window7_224.ms_in22k}
          head: {global_tokens: patches, spatial_slots: true, spatial_position: true}
          train: {lr: 2.0e-5}
        models: {cct-sa: {}, cct-isa: {}, cct-boqsa: {}}
      convnext:
        spec:
          backbone: {name: convnext_large.fb_in22k_ft_in1k}
          head: {global_tokens: patches, spatial_slots: true, spatial_position: true}
          train: {lr: 5.0e-5}
        models: {cct-sa: {}, cct-isa: {}, cct-boqsa: {}}
