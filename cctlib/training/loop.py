"""The one training loop, for frozen, partly trained and wholly trained networks."""

import math
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from cctlib.progress import bar
from cctlib.training.checkpoint import Checkpoint
from cctlib.training.compiling import prepared_backward, prepared_forward
from cctlib.training.device import autocast, matmul_precision, quick_attention, seeded
from cctlib.training.distributed import DataParallel, MicroBatch, micro_batches
from cctlib.training.evaluate import Totals, batch_totals, evaluate
from cctlib.training.job import Job
from cctlib.training.optimising import build_optimiser, lr_factor, set_lr, training_loss

BLOWN_UP = 100  # nats of validation cross-entropy; a blind guess among 1,000 classes costs 7


class Fit(NamedTuple):
    history: list[dict[str, float]]  # each epoch's training and validation scores
    kept_epoch: int  # the best or the last, as the spec says; 0 if none was finished
    diverged: bool
    seconds: float
    last_epoch: dict[str, float]  # its scores on the split `spec.evaluate`, if it is not kept


def fit(job: Job, checkpoint_file: Path | None = None) -> Fit:
    """Train `job.model`, and leave in it the weights of the epoch that its spec keeps.

    The checkpoint is written after each epoch and every few minutes, and a killed run goes on
    from it. On the same CPU, with as many threads and processes, the result is then the same.
    """
    job.prepare()
    model = job.model
    config = job.spec.train
    ranks = job.ranks  # the processes that train together; usually one
    steps_per_epoch = job.steps_per_epoch
    total_steps = config.epochs * steps_per_epoch

    optimiser = build_optimiser(model, config)
    scaler = torch.GradScaler(job.device.type, enabled=job.dtype == torch.float16)
    checkpoint = Checkpoint(checkpoint_file, job, optimiser, scaler)
    state = checkpoint.resume()  # how far the training has come
    forward = prepared_forward(model)  # `model.forward`, compiled if that is asked for

    # These two steps are one call, because DDP must see every weight that the loss reads.
    def forward_and_loss(micro: MicroBatch) -> tuple[Tensor, Totals]:
        # 1. Forward: the backbone (unless its tokens are cached), then the head of method.py.
        with autocast(job.dtype, job.device):
            output = forward(micro.batch.inputs)
        scores = batch_totals(output, micro.batch)
        # 2. Loss: cross-entropy + lambda * explanation + sparsity * entropy.
        loss = training_loss(model, job.spec, output, micro.batch, micro.annotated_rows)
        return loss, scores

    parallel = DataParallel(model, forward_and_loss, ranks)

    def forward_and_backward(micro: MicroBatch) -> Totals:
        with parallel.syncing(micro.is_last), quick_attention(job.dtype, job.device):
            loss, scores = parallel(micro)  # forward_and_loss, above
            # 3. Backward. The micro-batches' gradients add up to the batch's.
            scaler.scale(loss * micro.weight).backward()
        return scores

    backward = prepared_backward(forward_and_backward, job)  # as a CUDA graph, if that is asked for
    diverged = False
    done = len(state.history) * steps_per_epoch + state.step
    with bar(f"{job.data.name} {job.spec.model}", total_steps, "step", done) as progress:
        for epoch in range(len(state.history), config.epochs):
            model.train()
            with (
                seeded(job.spec, epoch, ranks.rank, job.device),
                matmul_precision(config.precision, job.device),
            ):
                checkpoint.restore_random_state()
                for batch, is_filler in job.epoch_batches(epoch, first_step=state.step):
                    step = epoch * steps_per_epoch + state.step
                    warmup_steps = config.warmup * steps_per_epoch
                    factor = lr_factor(step, warmup_steps, total_steps, config.schedule)
                    set_lr(optimiser, config.lr * factor)
                    model.hooks.progress = (step + 1) / total_steps

                    optimiser.zero_grad()
                    for micro in micro_batches(batch, is_filler, config, ranks, job.device):
                        scores = backward(micro)  # steps 1 to 3, above
                        if not micro.is_filler:
                            state.meter.add(scores)

                    # 4. The optimiser's step. The scaler does nothing unless this is float16.
                    scaler.step(optimiser)
                    scaler.update()
                    model.hooks.after_step()

                    state.step += 1
                    progress.update()
                    if checkpoint.due(step):
                        checkpoint.save(state)

                model.eval()
                if ranks.is_rank_zero:
                    model.hooks.after_epoch(epoch + 1, config.epochs, job.examples)
            ranks.broadcast_weights(model)  # batch norms' statistics, and what the hook changed

            # 5. Validation.
            training = state.meter.means(ranks)
            validation = evaluate(model, job.batches_of_rank(job.splits.validation), ranks)
            finite = all(math.isfinite(score) for score in validation.values())
            diverged = not finite or validation["cross_entropy"] > BLOWN_UP
            if diverged:
                break
            state.end_epoch(steps_per_epoch, training, validation)
            progress.set_postfix_str(f"validation {validation['accuracy']:.1f}%", refresh=False)

            # 6. Checkpoint.
            if state.kept_epoch(config.keep) == epoch + 1:
                state.kept_weights = job.weights()
            checkpoint.save(state)

    seconds = state.seconds
    kept_epoch = state.kept_epoch(config.keep)
    last_epoch = {}
    if not diverged and kept_epoch != len(state.history):
        last_epoch = evaluate(model, job.batches_of_rank(job.evaluated), ranks)
    model.load_state_dict(state.kept_weights, strict=False)
    model.eval()
    return Fit(state.history, kept_epoch, diverged, seconds, last_epoch)
