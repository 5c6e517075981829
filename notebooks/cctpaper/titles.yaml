# What the frame's columns are called. A cell may give other titles.
tables:
  accuracy: Accuracy
  alive_distinct_concepts: Alive and distinct
  attention_entropy: Entropy (nats)
  backbone: Backbone
  class_consistency: Consistency in a class
  concept_accuracy: Concept accuracy
  concept_consistency: Consistency in a concept
  concept_f1: Attributes' F1
  data: Data
  dataset: Data
  dead_concepts: Dead
  diverged: Diverged
  duplicate_concepts: Duplicate
  explanation: Lambda
  follows_forced_concept: Follows a forced wrong concept
  gap: Difference
  given_accuracy: with true concepts given
  global_average_precision: Global mAP
  lr: Learning rate
  mean_value_accuracy: with mean votes
  method: Model
  part_nmi: Part NMI
  pointing: Pointing
  pointing_chance: Chance
  published_accuracy: Published
  published_concept_accuracy: Concept, published
  reading: Reading
  right_class_wrong_concept: Right class, wrong concept
  seed: Seed
  setting: Setting
  spatial_average_precision: Spatial mAP
  swapped_attention_accuracy: with another image's attention
  top_10_accuracy: on the top 10
  top_1_accuracy: on the top concept
  train_images: Training images
  uniform_attention_accuracy: with uniform attention
  unusual_value_accuracy: Unusual values right
  augment: Augmentation
  backbone_parameters: Parameters
  backbone_width: Width
  batch: Batch
  best: Best
  classes: Classes
  constraint_satisfied: Satisfies the constraint
  deviations: Deviation
  dropout: Dropout
  epoch_steps: Steps an epoch
  epochs: Epochs
  folder: Folder
  framing: Test images (px)
  global_concepts: Global concepts
  grid: Patch grid
  head_parameters: Parameters
  heads: Heads
  images: Images
  interpolation: Resizing
  last_epoch_accuracy: Last epoch
  mark: Mark
  means: Mean
  median: Median (ms)
  megabytes: Peak memory (MB)
  options: Also
  per_class: Prototypes a class
  profile: Profile
  q1: Q1
  q3: Q3
  regions: Regions
  size: Input (px)
  smoothing: Smoothing
  source: Counted from
  sparsity: Sparsity
  spatial_concepts: Spatial concepts
  speedup: Speed-up
  terms: Weights
  test: Test
  top_concept_in_class: Top fine class is in it
  train: Training
  units: Units
  validation: Validation
  validation_accuracy: Class
  validation_concept_accuracy: Concept
  validation_explanation_loss: Explanation loss
  warmup: Warm-up epochs
  weight_decay: Weight decay
  width: Width d
digits:
  {lr: g, explanation: g, weight_decay: g, smoothing: g, epochs: g, concept_consistency: 3,
   published_accuracy: 1, Published: 1, median: ",.1f", q1: ",.1f", q3: ",.1f", units: ",.0f",
   head_parameters: ",.0f", megabytes: ",.0f"}
plots:
  accuracy: test accuracy (%)
  concept_accuracy: test concept accuracy (%)
  explanation: lambda
  global_average_precision: global concepts, mAP (%)
  labelled: share of images with concept labels
  latent_concepts: latent concepts
  lr: learning rate
  method: model
  passes: passes over the training set
  pointing: pointing (%)
  slots_read: global slots read
  sparsity: sparsity weight
  spatial_average_precision: spatial concepts, mAP (%)
  steps: slot steps
  train_images: training images
  uniform_attention_accuracy: with uniform attention (%)
  validation_accuracy: validation accuracy (%)
  validation_concept_accuracy: validation concept accuracy (%)
  validation_explanation_loss: validation explanation loss
