# Where the papers and the authors' released code differ, and what cctlib does. The ledger shows these.
- Topic: Cross-attention's softmax
  Papers: v1 prints it over tokens
  Released code: over concepts
  cctlib: over concepts
- Topic: GRU state
  Papers: after LayerNorm
  Released code: before it
  cctlib: before it
- Topic: Heads
  Papers: '"multi-head"'
  Released code: '2'
  cctlib: 2; any number on request
- Topic: Steps of I-SA and BO-QSA
  Papers: '3'
  Released code: 1 to 3, by backbone
  cctlib: '3'
- Topic: Slots in the spatial stream
  Papers: 'v1: none'
  Released code: by backbone and variant
  cctlib: 'each stream names its source. CUB: none on laptop, as the code on paper. Latent concepts:
    slots'
- Topic: I-SA's starting slots
  Papers: ''
  Released code: never trained
  cctlib: the same
- Topic: SA's noise at test time
  Papers: ''
  Released code: drawn afresh
  cctlib: one fixed draw, saved with the model
- Topic: Joining the streams
  Papers: 'v1: mean'
  Released code: sum
  cctlib: sum
- Topic: Attention in the loss
  Papers: ''
  Released code: after dropout
  cctlib: before dropout
- Topic: Output dropout
  Papers: ''
  Released code: on each token's logits
  cctlib: on their mean
- Topic: Weights tested
  Papers: ''
  Released code: the last
  cctlib: the best by validation cross-entropy; the last for CUB and ImageNet on laptop
- Topic: Warm-up
  Papers: '"iterations"'
  Released code: epochs
  cctlib: epochs
- Topic: CIFAR-100 training images
  Papers: 55,000
  Released code: 45,000
  cctlib: 45,000
- Topic: CUB images
  Papers: ''
  Released code: cropped to the true box
  cctlib: the same, and every caption says so
- Topic: CUB validation
  Papers: 1,000 images, leaving 4,794 to test
  Released code: drawn from the test set, which is then used whole
  cctlib: 3 a class, held out of training; all 5,794 are tested
- Topic: CUB forehead attributes
  Papers: ''
  Released code: also mark the crown
  cctlib: the forehead only
- Topic: ImageNet validation
  Papers: 10,000 images
  Released code: training images that are also trained on
  cctlib: held out of training
- Topic: Swin's and ConvNeXt's tokens
  Papers: ''
  Released code: mixed into 196 by a learned layer
  cctlib: the backbone's own grid
- Topic: The plain ViT's attention heads
  Papers: ViT-Tiny, which has 3, and ViT-S, which has 6
  Released code: 12, under weights trained with 3 or 6; CT and CCT get the right number
  cctlib: the right number; 12 in a control
- Topic: Normalising CUB and ImageNet
  Papers: ''
  Released code: by ImageNet's mean and deviation, where these ViTs were pretrained with 0.5 for both
  cctlib: as the code in the paper profile; by the backbone's own in laptop
- Topic: Resizing
  Papers: ''
  Released code: bilinear; ImageNet's images are first stretched to 256 × 256
  cctlib: as the code, in the paper profile
- Topic: Rotating CUB's images
  Papers: ''
  Released code: bilinear, and the corners are filled by reflection
  cctlib: as the code, in the paper profile
- Topic: How often the learning rate changes
  Papers: ''
  Released code: after each epoch
  cctlib: after each step
- Topic: CT's rate on CUB, and ImageNet's batch
  Papers: 5e-5, and 256
  Released code: 1e-5, and 32, in its scripts
  cctlib: as the papers, in the paper profile
- Topic: CCT (SA) on ImageNet
  Papers: slot attention, as in the other variants
  Released code: no slots, so it has CT's architecture, and another rate than CT
  cctlib: as the papers; the setting released follows the code
- Topic: Positions in I-SA and BO-QSA, on ImageNet
  Papers: a position matrix is added to the slots
  Released code: the matrix is never added, and BO-QSA takes 2 steps
  cctlib: as the papers; the setting released follows the code
