"""Asks for runs: a run with a record costs nothing, and any other is trained."""

from collections.abc import Iterable
from contextlib import nullcontext
from functools import cache
from pathlib import Path

from filelock import FileLock

from cctlib.data.base import CLASS_LABELS
from cctlib.errors import CCTError, InputError, MissingRecordError, MissingWeightsError
from cctlib.files import cache_dir, digest, project_dir, remove_partials, write_bytes
from cctlib.progress import duration, log, say, warn
from cctlib.registry import DATASETS, HEADS, code_of
from cctlib.runs.calibration import calibrated
from cctlib.runs.loading import load
from cctlib.runs.measure import measure
from cctlib.runs.model_file import read_card, read_whole
from cctlib.runs.parallel import spread
from cctlib.runs.recipes import setting_of
from cctlib.runs.record import Record
from cctlib.runs.trained import TrainedModel
from cctlib.spec import Spec
from cctlib.training.device import devices
from cctlib.training.distributed import Ranks, init_distributed
from cctlib.training.features import weights_digest
from cctlib.training.job import Job
from cctlib.training.loop import fit


class Runner:
    """Serves records from `out`, then from the project's; new ones are written to `out`.

    Args:
        out: the folder that holds `results/`.
        fresh: train each run again, once, even if it has a record.
        train: if False, a missing record is an error.
        redone: a folder in which to note each trained run, so that `fresh` outlasts a kill.
    """

    def __init__(
        self,
        out: str | Path,
        *,
        fresh: bool = False,
        train: bool = True,
        redone: Path | None = None,
    ) -> None:
        self.results = Path(out).expanduser().absolute() / "results"
        self.fresh = fresh
        self.train = train
        self.folders = list(dict.fromkeys([self.results, project_dir() / "results"]))
        self._redone = redone
        self._trained = {note.name for note in redone.glob("*")} if redone else set()
        self._checked: set[tuple[str, str]] = set()
        self._warn_once = cache(warn)

    def find(self, spec: Spec) -> Record | None:
        """Return the run's record, if there is one. This never trains."""
        for folder in self.folders:
            file = folder / "runs" / f"{spec.key}.json"
            if file.exists():
                return Record.open(file)
        return None

    def records(self) -> list[Record]:
        """Return every record at hand."""
        files = {f.name: f for folder in self.folders[::-1] for f in folder.glob("runs/*.json")}
        return [Record.open(files[name]) for name in sorted(files) if not name.startswith(".")]

    def _current(self, spec: Spec) -> Record | None:
        """Return the run's record, unless it has to be trained again."""
        if self.fresh and spec.key not in self._trained:
            return None
        record = self.find(spec)
        edited = record and record.code and code_of(spec) not in ("", record.code)
        return None if edited else record

    def run(self, spec: Spec) -> Record:
        """Return the run's record, after training if need be. Under `torchrun`, all ask."""
        log("asked", spec.key)
        ranks = init_distributed()
        record = ranks.run_on_rank_zero(lambda: self._current(spec))
        if record:
            self._check_data(record)
            return record
        if not self.train:
            raise MissingRecordError(
                f"The run {spec.key} has no record, and nothing trains while notebooks are being "
                "checked. Run `make reproduce` to make it."
            )
        lock = cache_dir() / "locks" / f"{spec.key}.lock"
        lock.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(lock) if ranks.is_rank_zero else nullcontext():
            # Whoever held the lock may have made the record meanwhile.
            record = ranks.run_on_rank_zero(lambda: self._current(spec))
            return record or self._train(spec, ranks)

    def run_all(self, specs: Iterable[Spec]) -> list[Record]:
        """Return every run's record. Training is spread over the devices, if there are several."""
        specs = list(specs)
        if self.train and len(devices()) > 1 and init_distributed().world_size == 1:
            # Another process would not know what this one has registered.
            ours = [s for s in specs if HEADS.named(s.model).from_plugin and not s.train.losses]
            waiting = {spec.key: spec for spec in ours if not self._current(spec)}
            if len(waiting) > 1:
                spread(list(waiting.values()), self.results.parent, self.fresh, self._note)
        return [self.run(spec) for spec in specs]

    def _note(self, spec: Spec) -> None:
        self._trained.add(spec.key)
        if self._redone:
            write_bytes(self._redone / spec.key, b"")

    def model(self, record: Record) -> TrainedModel:
        """Load the very weights that made `record`."""
        return load(self.model_file(record))

    def model_file(self, record: Record) -> Path:
        shipped = [file for folder in self.folders for file in folder.glob("heads/*.safetensors")]
        damaged = ""
        for file in [*shipped, _cached_model(record.spec, record.weights)]:
            try:
                if file.exists() and read_card(file).weights == record.weights:
                    read_whole(file)
                    return file
            except (InputError, OSError) as error:  # it may be another model's file
                damaged += f" {error}"
        raise MissingWeightsError(
            f"The weights of {record.spec.key} are neither shipped nor in the cache. "
            f"Train it again with FRESH=1.{damaged}"
        )

    def _train(self, spec: Spec, ranks: Ranks) -> Record:
        job = Job(spec, ranks=ranks)
        if job.data.concept_labels == "class" and job.batches.supervised:
            self._warn_once(f"Your {spec.data.name} has no per-image attributes. {CLASS_LABELS}")
        details = filter(None, [spec.profile, f"seed {spec.seed}", setting_of(spec)])
        name = f"{spec.model} on {spec.data.name} ({', '.join(details)})"
        estimate = duration(job.estimate())
        if spec.profile == "paper" and job.device.type == "cpu":
            warn(
                f"The paper profile is meant for a GPU. On this CPU, {name} will take about "
                f"{estimate}. The laptop profile is made for two cores."
            )
        say(f"Training {name} on {job.device.type}: about {estimate}.")

        checkpoint = checkpoint_of(job)
        fitted = fit(job, checkpoint)
        trained = TrainedModel(job.model, spec, job.names, job.preprocessing)
        trained = job.model.hooks.finish(trained, job)

        def keep() -> Record:
            model = calibrated(trained, job)
            record = measure(job, fitted, weights_digest(model.state()))
            model.save(_cached_model(spec, record.weights))
            record.save(self.results / "runs" / f"{spec.key}.json")
            forget(checkpoint)
            return record

        record = ranks.run_on_rank_zero(keep)
        self._note(spec)
        outcome = f"{record.metrics['accuracy']:.1f}% {spec.evaluate} accuracy"
        say(f"{name}: {outcome}{', diverged' if record.diverged else ''}", "trained")
        return record

    def _check_data(self, record: Record) -> None:
        spec = record.spec.data
        fingerprint = record.data.fingerprint
        name = spec.name
        if (name, fingerprint) in self._checked:
            return
        self._checked.add((name, fingerprint))
        try:
            mine = DATASETS.named(name)(spec).fingerprint
        except CCTError:  # redrawing needs no data
            return
        if mine != fingerprint:
            warn(
                f"Your {name} (fingerprint {mine}) differs from the copy behind the records "
                f"({fingerprint}); another row order is enough for that. The records are served "
                "as they are. FRESH=1, or --fresh, retrains on yours."
            )


def checkpoint_of(job: Job) -> Path:
    """Name a file that only this very training would go on from."""
    images = [job.data.image_key(index) for index in job.splits.train.tolist()]
    start = weights_digest(job.model.head.state_dict())
    inputs = [job.data.fingerprint, images, job.cache.folder.name, start, code_of(job.spec)]
    return cache_dir() / "checkpoints" / f"{job.spec.key}-{digest([*inputs, str(job.dtype)])}.pt"


def forget(checkpoint: Path) -> None:
    checkpoint.unlink(missing_ok=True)
    remove_partials(checkpoint)


def _cached_model(spec: Spec, weights: str) -> Path:
    return cache_dir() / "models" / f"{spec.key}-{weights}.safetensors"
