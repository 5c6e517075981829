# The ledger: its claims, how each is tested, and all its wording. Change it, and rerun notebook 13.
# Published numbers are in ../published.yaml. A claim has:
#
#   statement  {task} and {method} are filled in
#   measure    a function of measures.py (on runs) or of design.py (on no runs)
#   kind       comparison; accuracy, a published one, which can be missed on either side; or design
#   recipe     whose runs are read
#   score      a column of cctlib.results(), a curve's point as in top_k_at_5, or one of scoring.py
#   ours       a model, by default cct-sa; or its model, setting, sweep, where, train_sizes, score
#   theirs     a list of such, which ours should be above
#   bar        a number or a score that ours should be above; or published, or best quoted
#   beside     another score to show with a level
#   benchmark  whose times extra_time reads
#   grounds    a row for each; see below
#   topics     the notebooks that end with it; by default the recipe's
#   see        the evidence; by default the recipe's accuracy table
#   says       in place of the measure's sentence under `phrases`
#   each       variations, which each make a claim

# A row is judged by the first of its `sources` (PROFILE or PROFILE/SETTING) that has records.
# An `extra` row is on a backbone with no published figure, and appears once it has records.
grounds:
  usual: {sources: [paper, laptop]}
  paper: {sources: [paper]}
  laptop: {sources: [laptop]}
  nearest-cifar100: {sources: [paper, laptop/short-224, laptop/short, laptop]}
  nearest-cub: {sources: [paper, laptop/large, laptop/base, laptop]}
  network: {title: on the paper's network, sources: [paper, laptop/short-224, laptop/short]}
  large: {title: on a frozen ViT-Large, sources: [laptop/large], extra: true}
  small: {title: on a frozen DINOv2-S, sources: [laptop], extra: true}
  base: {title: on a frozen DINOv2-B, sources: [laptop/base], extra: true}
  swin: {title: on a frozen Swin-T, sources: [laptop/swin], extra: true}
  convnext: {title: on a frozen ConvNeXt-T, sources: [laptop/convnext], extra: true}
  vit-small: {title: on the paper's backbone, sources: [paper, laptop/vit-small], extra: true}

# Where a source's runs are shown, if not in the file that a claim's `see` names.
shown_in:
  paper:
    results/tables/mnist_accuracy.md: results/tables/mnist_paper.md
    figures/mnist_learning_curves.png: figures/mnist_paper_curves.png
    figures/mnist_train_size.png: figures/mnist_paper_train_size.png
    results/tables/cifar100_accuracy.md: results/tables/cifar100_paper.md
    figures/cifar100_learning_curves.png: figures/cifar100_paper_curves.png
    figures/cifar100_attention.png: figures/cifar100_paper_attention.png
  laptop/short: &short {results/tables/cifar100_accuracy.md: results/tables/cifar100_paper.md}
  laptop/short-224: *short
  laptop/large:
    results/tables/cub_accuracy.md: results/tables/cub_large.md
    figures/audit_leak.png: results/tables/cub_large.md
  laptop/base:
    results/tables/cub_accuracy.md: results/tables/cub_backbones.md
    figures/audit_leak.png: results/tables/cub_backbones.md
  laptop/swin: &backbones {results/tables/cub_accuracy.md: results/tables/cub_backbones.md}
  laptop/convnext: *backbones
  laptop/vit-small: {results/tables/imagenet_accuracy.md: results/tables/imagenet_vit_small.md}

# The paper's network on each data set, and what its accuracies are called.
tasks:
  mnist: {network: 196 tokens, accuracy: MNIST odd/even}
  cifar100:
    network: ViT-Tiny, fine-tuned
    accuracy: CIFAR-100 super-class
    concept_accuracy: CIFAR-100 fine class
  cub: {network: "ViT-Large, fine-tuned", accuracy: CUB}
  imagenet: {network: "ViT-S, fine-tuned", accuracy: ImageNet}

topics: [mnist, cifar100, cub, cub_ablations, latent, imagenet, audit, rivals, speed]

sections:
  words:
    title: Claims in words
    tally: The paper's claims in words
    caption: >-
      A difference has Welch's 95% interval over the seeds, unless its row says otherwise. Of a
      sweep, the best point counts. CCT is the SA variant; on ImageNet, in CUB's ablations and with
      latent concepts it is BO-QSA.
    claims:
      - statement: "CCT beats CT: {task}"
        measure: gap
        theirs: [ct]
        each:
          - {recipe: mnist}
          - {recipe: cifar100, grounds: [usual, network]}
          - {recipe: cifar100, score: concept_accuracy, grounds: [usual, network]}
          - {recipe: cub, grounds: [nearest-cub, small, base, swin, convnext]}
          - {recipe: imagenet, ours: cct-boqsa, grounds: [usual, vit-small]}

      - statement: "CCT beats the plain backbone: {task}"
        measure: gap
        recipe: cifar100
        theirs: [linear]
        grounds: [usual, network]

      - statement: "CCT beats Wide ResNet 28-10: {task}"
        measure: gap
        recipe: cifar100
        theirs: [{model: linear, setting: wide-resnet}]
        grounds: [paper]
        topics: [rivals]

      - statement: "CCT beats the constraint methods: {task}"
        measure: gap
        recipe: cifar100
        theirs: [hierarchical, dl2, multiplexnet]
        topics: [rivals]
        each: [score: accuracy, score: concept_accuracy]

      - statement: "CCT beats the six methods that the authors ran: {task}"
        measure: gap
        theirs: [protopnet, protopool, deformable-protopnet, protopformer, pipnet, botcl]
        topics: [rivals]
        each: [recipe: cifar100, recipe: cub, {recipe: imagenet, ours: cct-boqsa}]

      - statement: "CCT beats CEM: {task}"
        measure: gap
        recipe: cub
        theirs: [cem]
        topics: [rivals]

      - statement: "{task}: CCT beats the best method quoted"
        measure: level
        recipe: cub
        bar: best quoted
        grounds: [nearest-cub]

      - statement: >-
          Faithful, as the authors define it: less attention to a concept never helps the class
          that it favours
        measure: proposition
        kind: design
        topics: [audit]
        see: docs/method.md

      - statement: "CCT has no appreciable cost over CT: parameters"
        measure: extra_parameters
        kind: design
        recipe: cifar100
        theirs: [ct]
        bar: 10  # percent
        topics: [speed]
        see: results/tables/setup_parameters.md

      - measure: extra_time
        kind: design
        recipe: cifar100
        theirs: [ct]
        bar: 10  # percent
        topics: [speed]
        see: results/tables/speed_overhead.md
        each:
          - statement: "CCT has no appreciable cost over CT: time"
          - statement: "CCT has no appreciable cost over CT: on a GPU, time"
            benchmark: overhead-gpu
            says: "{ours}% a training step, where {bar}% counts as appreciable"

      - statement: >-
          Prototype methods run short of memory as classes grow, and CCT does not (a step's peak at
          least doubles for ProtoPNet, and not for CCT)
        measure: memory_growth
        kind: design
        ours: cct-boqsa
        theirs: [protopnet]
        bar: 2  # times
        topics: [rivals]
        see: figures/rivals_memory.png

      - statement: "CCT's attention is sparser (CIFAR-100: CT's entropy against CCT's)"
        measure: gap
        recipe: cifar100
        score: attention_entropy
        ours: ct
        theirs: [cct-sa]
        see: results/tables/cifar100_explanations.md

      - statement: "CCT's attention varies less within a class (CIFAR-100: its consistency against CT's)"
        measure: gap
        recipe: cifar100
        score: concept_consistency
        theirs: [ct]
        see: results/tables/cifar100_explanations.md

      - statement: CCT needs fewer MNIST images (mean accuracy over the sizes, against CT)
        measure: mean_gap
        recipe: mnist
        ours: {model: cct-sa, setting: few-images, train_sizes: true}
        theirs: [{model: ct, setting: few-images, train_sizes: true}]
        see: figures/mnist_train_size.png

      - statement: "CCT converges sooner (MNIST: validation accuracy in the first third, against CT)"
        measure: gap
        recipe: mnist
        score: early_accuracy
        theirs: [ct]
        see: figures/mnist_learning_curves.png

      - statement: "On CIFAR-100 CCT learns in two stages: accuracy first, then the explanation"
        measure: level
        recipe: cifar100
        score: still_to_fall
        bar: 50
        says: >-
          {ours}% of the explanation loss's fall is still to come once accuracy has 90% of its
          rise, where the claim needs over {bar}
        see: figures/cifar100_learning_curves.png

      - statement: CT is more often right through the wrong fine class than CCT
        measure: gap
        recipe: cifar100
        score: right_class_wrong_concept
        ours: ct
        theirs: [cct-sa]
        see: figures/cifar100_attention.png

      - measure: gap
        recipe: cub
        topics: [cub_ablations]
        see: figures/cub_choices.png
        each:
          - statement: On CUB global concepts matter more (that stream alone, against the spatial one)
            ours: {model: cct-boqsa, sweep: streams, where: {head.streams: {is: global}}}
            theirs: [{model: cct-boqsa, sweep: streams, where: {head.streams: {is: spatial}}}]
          - statement: Spatial concepts can add noise (the global stream alone, against both)
            ours: {model: cct-boqsa, sweep: streams, where: {head.streams: {is: global}}}
            theirs: [{model: cct-boqsa, sweep: streams, where: {head.streams: {is: both}}}]
          - statement: Lambda from 0 to 10 is best, and more does harm
            ours: {model: cct-boqsa, sweep: lambda, where: {train.explanation: {at_most: 10}}}
            theirs: [{model: cct-boqsa, sweep: lambda, where: {train.explanation: {over: 10}}}]
            see: figures/cub_lambda.png
          - statement: 1e-4 is the best rate swept
            ours: {model: cct-boqsa, sweep: rate, where: {train.lr: {is: 1.0e-4}}}
            theirs: [{model: cct-boqsa, sweep: rate, where: {train.lr: {is_not: 1.0e-4}}}]
            see: figures/cub_rate.png
          - statement: One step serves SA better than several
            ours: {model: cct-sa, sweep: steps, where: {head.steps: {is: 1}}}
            theirs: [{model: cct-sa, sweep: steps, where: {head.steps: {over: 1}}}]

      - recipe: cub
        ours: {model: cct-boqsa, setting: latent}
        topics: [latent]
        each:
          - statement: >-
              Latent concepts are meaningful (a weak test: a concept's top five birds share a class
              more often than random ones)
            measure: gap
            score: purity_by_concept_at_5
            theirs: [{model: cct-boqsa, setting: latent, score: purity_by_chance_at_5}]
            see: figures/cub_latent.png
          - statement: Latent concepts retrieve related images (precision at 5, against chance)
            measure: level
            score: precision_by_attention_at_5
            bar: chance
            beside: precision_by_plain_at_5
            says: &plain "{ours}% (plain features: {beside}), where the claim needs over {bar}"
            see: figures/cub_queries.png
          - statement: Latent concepts cluster related images (NMI, against chance)
            measure: level
            score: nmi_by_attention
            bar: chance_nmi
            beside: nmi_by_plain
            says: *plain
            see: results/tables/latent_retrieval.md

      - statement: With 50 concepts, BO-QSA mostly beats the plain backbone below 800 classes
        measure: gap_by_classes
        recipe: imagenet
        ours: {model: cct-boqsa, sweep: classes, where: {data.classes: {under: 800}}}
        theirs: [{model: linear, sweep: classes, where: {data.classes: {under: 800}}}]
        see: figures/imagenet_by_classes.png

      - statement: With 150 concepts, BO-QSA beats the plain backbone at 1,000 classes
        measure: gap
        recipe: imagenet
        ours:
          model: cct-boqsa
          sweep: concepts
          where: {data.classes: {is: 1000}, head.latent_concepts: {is: 150}}
        theirs: [{model: linear, sweep: classes, where: {data.classes: {is: 1000}}}]
        grounds: [paper]
        see: ""

  numbers:
    title: Published numbers
    tally: The paper's numbers
    caption: >-
      Test accuracy (%) with Student's 95% interval over the seeds, unless its row says otherwise;
      or a count. The published MNIST spreads are standard deviations. The WACV text's tables were
      not available to us.
    claims:
      - statement: "{task}: {method}"
        measure: level
        kind: accuracy
        bar: published
        each:
          - {recipe: mnist, ours: ct}
          - {recipe: mnist, ours: cct-sa}
          - {recipe: cifar100, ours: linear, grounds: [nearest-cifar100]}
          - {recipe: cifar100, ours: ct, grounds: [nearest-cifar100]}
          - {recipe: cifar100, ours: ct, score: concept_accuracy, grounds: [nearest-cifar100]}
          - {recipe: cifar100, ours: cct-sa, grounds: [nearest-cifar100]}
          - {recipe: cifar100, ours: cct-sa, score: concept_accuracy, grounds: [nearest-cifar100]}
          - {recipe: cub, ours: ct, grounds: [nearest-cub]}
          - {recipe: cub, ours: cct-sa, grounds: [nearest-cub]}

      - statement: "Parameters on CIFAR-100: {method}"
        measure: parameters
        kind: design
        recipe: cifar100
        bar: published
        topics: [speed]
        see: results/tables/setup_parameters.md
        each: [ours: ct, ours: cct-sa]

  quoted:
    title: Numbers quoted from other work
    tally: Numbers that it quotes
    caption: >-
      Test accuracy (%) of other papers' methods, as the CCT paper lists them. Each had its own
      backbone. Methods that cctlib lacks have no row; the CUB table lists their figures.
    claims:
      - statement: "{task}: {method}"
        measure: level
        kind: accuracy
        bar: published
        topics: [rivals]
        each:
          - {recipe: cifar100, ours: {model: linear, setting: wide-resnet}, grounds: [paper]}
          - {recipe: cifar100, ours: hierarchical}
          - {recipe: cifar100, ours: hierarchical, score: concept_accuracy}
          - {recipe: cifar100, ours: dl2}
          - {recipe: cifar100, ours: dl2, score: concept_accuracy}
          - {recipe: cifar100, ours: multiplexnet}
          - {recipe: cifar100, ours: multiplexnet, score: concept_accuracy}
          - {recipe: cub, ours: protopnet}
          - {recipe: cub, ours: cem}
          - {recipe: cub, ours: protopformer}

  questions:
    title: Our own questions
    tally: Our own questions
    mark: Our question
    caption: >-
      The paper claims none of these. Its figures invite the reading that the attention carries the
      decision, but its proposition does not promise it. The released code builds its plain ViT
      with 12 attention heads, and loads weights trained with fewer; CT and CCT get the right
      number. We know what that code does, not which code made the paper's tables.
    claims:
      - statement: "The attention that CCT shows carries its decision: {task}"
        measure: level
        kind: design
        score: lead_lost
        bar: 50
        says: Uniform attention takes {ours}% of its lead over chance, where over {bar} is needed
        topics: [audit]
        see: figures/audit_leak.png
        each:
          - {recipe: mnist}
          - {recipe: cifar100, grounds: [usual, network]}
          - statement: "The attention that CCT shows carries its decision: CIFAR-100, fine-tuned (BO-QSA)"
            recipe: cifar100
            ours: {model: cct-boqsa, setting: finetuned}
            grounds: [laptop]
          - {recipe: cub, grounds: [usual, large, base]}

      - measure: remains
        theirs: [linear, {model: linear, setting: 12-heads}]
        each:
          - statement: >-
              Over half of CCT's gain remains when the plain ViT has its own 3 attention heads, in
              place of 12: {task}
            recipe: cifar100
            grounds: [network]
          - statement: >-
              Over half of CCT's gain remains when the plain ViT has its own 6 attention heads, in
              place of 12: {task}
            recipe: imagenet
            ours: cct-boqsa
            grounds: [vit-small]

rules:
  reproduced: >-
    At the paper's scale, our 95% interval lies wholly on the claim's side, and every rival that
    the claim names has records. For a published accuracy, our mean lies in its range. For the size
    of a margin, our interval takes in the published margin and not zero.
  not reproduced: >-
    At the paper's scale, our interval lies wholly on the other side. For a published accuracy or
    the size of a margin, it lies wholly above or wholly below.
  agrees: The same as reproduced, but on a stand-in, which is a smaller network, schedule or data set.
  disagrees: The same as not reproduced, but on a stand-in.
  inconclusive: >-
    The interval takes in both sides, or there is no interval, or the model leads only those of the
    named rivals that have records.
  not tested: There are no records yet. The row fills in when there are.

phrases:
  # What was measured
  level: "{ours}"
  gap: "{ours} against {theirs}{which}: {gap}"
  mean_gap: "{ours} against {theirs}{which}: {gap}"
  best_of: " ({method}, the best of {count})"
  gap_by_classes: ahead at {ahead} of {count} sizes; over the sizes, {gap}
  remains: >-
    CCT has {ours}. It gains {gain} over the plain ViT with its own heads, and {released_gain} over
    that with 12: {share}
  share: "{percent}% remains"
  none_left: none of it remains
  no_share: there is no clear gain to share
  proposition: "{count} exceptions in {trials} trials on a random head"
  parameters: "{ours}M"
  extra_parameters: "{ours}% more on CIFAR-100, where {bar}% counts as appreciable"
  extra_time: "{ours}% a training step, where {bar}% counts as appreciable{frozen}"
  frozen: ; on frozen features, {times} times CT's
  memory_growth: "From {fewest} to {most} classes, the factor is: {factors}"
  over_images: " (interval over the test images)"
  over_paired_images: " (paired interval over the test images)"
  over_nothing: " (no interval: the runs used differing copies of the data)"
  # What was published
  in_words: in words
  against: "{ours} against {theirs}"
  # On what
  no_training: needs no training
  timed: the paper's CIFAR-100 network at batch {batch}, on {hardware}
  weighed: >-
    our heads at the authors' ImageNet sizes, batch {batch}; they keep only each prototype's best
    patch, so code that keeps whole maps grows faster
  at_scale: the paper's recipe and data, {seeds}
  smaller: "{backbone}, {images} images, {seeds}"
  papers: "the paper: {network}"
  # After the verdict
  stronger_baseline: a stronger baseline, which counts against the paper
  missing: no records of {methods}
  these_weights: for these weights only
  above: above the published range
  within: within the published range
  below: below the published range
  other_network: another network
  other_data: a reduced copy of the data
  same_recipe: the paper's schedule
  epochs: "{ours} epochs against {theirs}"
  size: "{ours} px against {theirs}"
  rate: a rate of {ours} against {theirs}
  # Captions
  sizes: The sizes of its margins
  tally: >-
    Rows of the ledger, by verdict. The first three columns are at the paper's scale, and the next
    three on stand-ins. Some claims have a row for each data set or network.
  tally_few_seeds: "Verdicts that rest on one or two seeds and an interval over the test images: {count}."
  rules: >-
    The paper's scale is its recipe (the paper profile) on the whole data set; a row that needs no
    training counts there too. A published accuracy's range is its spread, and at least one point
    either way. Long runs count as they arrive, in the order of their seeds and with the same seeds
    for every model, so that none is chosen after the fact. With fewer than three seeds, an
    accuracy's interval is over the test images, and paired where two models are compared. Such an
    interval cannot say what other seeds would give, so its verdict says "for these weights only".
  differences: v1 is the paper's first version. The WACV text may settle some rows.
  verdicts: >-
    The ledger's rows on this topic, with 95% intervals. docs/ledger.md has each row's protocol, and
    the rule for each verdict.
  smoke: Smoke runs use built-in data, so their verdicts say nothing of the paper.

page:
  introduction: |
    # The ledger of the paper's claims

    Each row tests one claim of the paper against our run records. These are the ten to take away.
    A stand-in is a smaller network, schedule or data set than the paper's.
  takeaways:
    - "CCT beats CT: MNIST"
    - "CCT beats CT: CIFAR-100 super-class"
    - "CCT beats CT: CIFAR-100 fine class"
    - "CCT beats CT: CUB"
    - "CIFAR-100 super-class: CCT"
    - "CIFAR-100 super-class: the plain"
    - Over half of CCT's gain remains when the plain ViT has its own 3
    - "CCT beats the six methods that the authors ran: CUB"
    - Faithful, as the authors define it
    - "The attention that CCT shows carries its decision: CIFAR-100"
  figure: |
    ![Our accuracies less the published ones, with their intervals](../figures/ledger_published.png)

    The authors call CCT faithful in a precise sense, which has a row among their claims. Whether the
    attention carries the decision is a stronger reading, and is counted apart, among our own
    questions. [The audit](../notebooks/09_audit.ipynb) has the details.

    [One table has every row](../results/tables/ledger.md), and
    [the ledger notebook](../notebooks/13_ledger.ipynb) adds the runs behind each. A row is judged by
    the `paper` profile's records where they exist, and otherwise by `laptop`'s.
  tally: The tally
  rules: How a verdict is reached
  differences: Where the papers and the released code differ
  fine_print: |
    The equations also imply [two things](method.md#what-follows-from-the-equations) that the papers do
    not say: slots that read one token have nothing to compete for, and CCT's votes depend on the image.
