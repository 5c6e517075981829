"""Where concepts nest in classes: do a model's concepts lie in the class that it names?"""

import torch
from torch import Tensor

from cctlib.models import Output
from cctlib.runs import Measure, Scores, percent
from cctlib.training import Batch, Job
from cctpaper.rivals.constraint import satisfied


class Constraint(Measure):
    @classmethod
    def applies(cls, job: Job, ids: Tensor) -> bool:
        return bool(job.names.global_concepts) and job.data.class_of_concept is not None

    def __init__(self, job: Job, ids: Tensor) -> None:
        super().__init__(job, ids)
        self.shown: list[Tensor] = []

    def add(self, output: Output, batch: Batch) -> None:
        if output.concept_scores is not None:
            self.shown.append(output.concept_scores.cpu())

    def finish(self, scores: Scores) -> None:
        class_of = self.job.data.class_of_concept
        if self.shown and class_of is not None:
            predictions = scores.answers["prediction"]
            of_top = class_of[scores.answers["top_concept"]]
            scores.metrics.update(
                constraint_satisfied=percent(
                    satisfied(torch.cat(self.shown), predictions, class_of)
                ),
                top_concept_in_class=percent(of_top == predictions),
                class_of_top_concept_accuracy=percent(of_top == self.job.data.labels[self.ids]),
            )
