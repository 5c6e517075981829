# Test accuracy (%) as printed in Hong and Pavlic, arXiv 2305.15775v1: [mean] or [mean, spread].
# The spreads are 95% intervals, but standard deviations for MNIST. `quoted` marks a figure that the
# paper takes from other work (CIFAR-100's from Hoernle et al. 2022), and `model` is cctlib's name.
accuracy:
  mnist:
    CT: {model: ct, accuracy: [97.9, 0.4]}
    CCT (SA): {model: cct-sa, accuracy: [98.9, 0.3]}
  cifar100:
    the plain ViT-Tiny: {model: linear, accuracy: [86.2, 0.3]}
    CT: {model: ct, accuracy: [92.1, 0.2], concept_accuracy: [73.3, 2.9]}
    CCT (SA): {model: cct-sa, accuracy: [92.6, 0.1], concept_accuracy: [80.3, 0.4]}
    Wide ResNet 28-10: {quoted: true, model: wide-resnet, accuracy: [83.2, 0.2]}
    Hierarchical model: {quoted: true, model: hierarchical, accuracy: [84.7, 0.1], concept_accuracy: [71.2, 0.2]}
    DL2: {quoted: true, model: dl2, accuracy: [84.3, 0.1], concept_accuracy: [75.3, 0.1]}
    MultiplexNet: {quoted: true, model: multiplexnet, accuracy: [85.4, 0.3], concept_accuracy: [74.4, 0.2]}
  cub:
    CT: {model: ct, accuracy: [86.4, 0.2]}
    CCT (SA): {model: cct-sa, accuracy: [90.0, 0.3]}
    Part R-CNN, multi-stage: {quoted: true, accuracy: [76.4]}
    PS-CNN, multi-stage: {quoted: true, accuracy: [76.2]}
    PN-CNN, multi-stage: {quoted: true, accuracy: [85.4]}
    SPDA-CNN, multi-stage: {quoted: true, accuracy: [85.1]}
    PA-CNN, multi-stage: {quoted: true, accuracy: [82.8]}
    MG-CNN, multi-stage: {quoted: true, accuracy: [83.0]}
    2-level attention, multi-stage: {quoted: true, accuracy: [77.9]}
    FCAN, multi-stage: {quoted: true, accuracy: [82.0]}
    Neural constellations, multi-stage: {quoted: true, accuracy: [81.0]}
    ProtoPNet, multi-stage: {quoted: true, model: protopnet, accuracy: [84.8]}
    B-CNN, end-to-end: {quoted: true, accuracy: [85.1]}
    CAM, end-to-end: {quoted: true, accuracy: [70.5]}
    DeepLAC, end-to-end: {quoted: true, accuracy: [80.3]}
    ST-CNN, end-to-end: {quoted: true, accuracy: [84.1]}
    MA-CNN, end-to-end: {quoted: true, accuracy: [86.5]}
    RA-CNN, end-to-end: {quoted: true, accuracy: [85.3]}
    CEM, end-to-end: {quoted: true, model: cem, accuracy: [77.1]}
    ProtoPFormer, end-to-end: {quoted: true, model: protopformer, accuracy: [84.9]}

parameters: {ct: 5.7, cct-sa: 6.0}  # millions, on CIFAR-100

notes:
  mnist: >-
    Published MNIST figures are from the paper's first version (196 tokens); their ± is a standard
    deviation.
  cifar100: >-
    Published CIFAR-100 figures are from Table 1 of the paper's first version, with a ViT-Tiny
    trained whole.
  cub: >-
    Published CUB figures are from Table 2 of the paper's first version; CT and CCT there have a
    ViT-Large trained whole.
  imagenet: >-
    The paper's ImageNet table (Table 3 of the WACV text) was not available to us.
