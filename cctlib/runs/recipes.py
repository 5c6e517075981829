"""Recipes: YAML files that say which specs make up an experiment under each profile."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from cctlib.errors import InputError
from cctlib.files import project_dir
from cctlib.registry import HEADS, RECIPES
from cctlib.spec import Name, Profile, Spec, Strict, merge

Changes = dict[str, Any]


class Layer(Strict):
    """Part of a spec for all models, then a part for each."""

    spec: Changes = {}
    models: dict[Name, Changes] = {}


class Setting(Layer):
    """A named departure from the headline runs."""

    extends: str = ""  # another setting to start from, or "paper" for that profile's runs
    seeds: tuple[int, ...] = ()  # in place of the profile's
    on_request: bool = False  # too long for a notebook to start: `cctlib run` trains it


class Tuning(Strict):
    """A search on validation data: each model tries the changes listed for it."""

    setting: str = ""  # the runs that it chooses for; empty for the headline runs
    spec: Changes = {}  # for all trials, such as a shorter budget
    trials: dict[Name, list[Changes]] = {}


class Sweep(Strict):
    """An ablation: every combination of the values that `vary` lists, for each model."""

    models: tuple[Name, ...]
    vary: dict[str, dict[str, list[Any]]]  # laid out like a spec, as in {train: {lr: [1, 2]}}
    setting: str = ""  # the runs that it departs from
    spec: Changes = {}  # for all points
    seeds: tuple[int, ...] = ()  # in place of the profile's

    @property
    def fields(self) -> list[tuple[str, str]]:
        return [(part, name) for part, names in self.vary.items() for name in names]

    def points(self) -> Iterator[Changes]:
        for values in product(*(self.vary[part][name] for part, name in self.fields)):
            point = self.spec
            for (part, name), value in zip(self.fields, values, strict=True):
                point = merge(point, {part: {name: value}})
            yield point


class Plan(Layer):
    """One profile's runs. Its `models` are the headline runs."""

    seeds: tuple[int, ...] = (0, 1, 2)
    rivals: dict[Name, Changes] = {}  # other papers' methods; headline runs too
    extensions: dict[Name, Changes] = {}  # headline runs that are made only when named
    settings: dict[str, Setting] = {}
    train_sizes: tuple[int, ...] = ()
    tuning: Tuning = Tuning()
    more_tuning: tuple[Tuning, ...] = ()  # for other settings
    sweeps: dict[str, Sweep] = {}

    @property
    def all_models(self) -> dict[Name, Changes]:
        return self.models | self.rivals | self.extensions


class Task(Strict):
    classes: int
    global_concepts: int = 0
    spatial_concepts: int = 0

    def counts(self, spec: Spec) -> dict[str, int]:
        moved = self.spatial_concepts if spec.data.all_global else 0
        return {
            "classes": spec.data.classes or self.classes,
            "global_concepts": self.global_concepts + moved,
            "spatial_concepts": self.spatial_concepts - moved,
        }


class Recipe(Strict):
    title: str
    task: Task  # of the real data set, so that models can be counted without it
    profiles: dict[Profile, Plan]
    default_head: str = ""  # the shipped model that the recipe's own name loads

    def plan(self, profile: Profile) -> Plan:
        if profile not in self.profiles:
            raise InputError(
                f"{self.title} has no {profile!r} profile. Choose from: {', '.join(self.profiles)}."
            )
        return self.profiles[profile]

    def spec(
        self, model: str, profile: Profile = "laptop", seed: int = 0, setting: str = ""
    ) -> Spec:
        """Return one run's spec. A model that the recipe does not name takes what all share."""
        plan = self.plan(profile)
        if model not in plan.all_models and model not in HEADS.loaded():
            models = dict.fromkeys([*plan.all_models, *HEADS])
            raise InputError(f"There is no model {model!r}. Choose from: {', '.join(models)}.")
        if setting and setting not in plan.settings:
            raise InputError(
                f"{self.title} ({profile}) has no setting {setting!r}. Choose from: "
                f"{', '.join(plan.settings)}."
            )
        return self._spec(model, profile, seed, setting)

    def _spec(self, model: str, profile: Profile, seed: int, setting: str) -> Spec:
        fields: Changes = {"profile": profile, "model": model, "seed": seed}
        for layer in self._layers(self.plan(profile), setting):
            fields = merge(fields, layer.spec)
            fields = merge(fields, layer.models.get(model, {}))
        return Spec.parse(fields, f"the recipe of {self.title}")

    def _layers(self, plan: Plan, setting: str, seen: tuple[str, ...] = ()) -> list[Layer]:
        if setting == "paper" and setting not in plan.settings:
            return self._layers(self.plan("paper"), "")
        if not setting:
            return [Layer(spec=plan.spec, models=plan.all_models)]
        if setting not in plan.settings or setting in seen:
            raise InputError(
                f"In the recipe of {self.title}, {seen[-1]!r} cannot extend {setting!r}. Name "
                "'paper', or another setting that does not extend it in turn."
            )
        own = plan.settings[setting]
        return [*self._layers(plan, own.extends, (*seen, setting)), own]

    def specs(
        self,
        profile: Profile = "laptop",
        setting: str = "",
        seeds: Sequence[int] | None = None,
        models: Sequence[str] = (),
    ) -> list[Spec]:
        """List the `models` at every seed; by default the setting's, or else the profile's."""
        plan = self.plan(profile)
        own = plan.settings.get(setting, plan)
        return [
            self.spec(model, profile, seed, setting)
            for model in models or own.models or plan.models
            for seed in seeds or own.seeds or plan.seeds
        ]

    def rivals(self, profile: Profile = "laptop", seeds: Sequence[int] | None = None) -> list[Spec]:
        """List every rival at every seed."""
        plan = self.plan(profile)
        return [self.spec(each, profile, n) for each in plan.rivals for n in seeds or plan.seeds]

    def trials(
        self, profile: Profile = "laptop", rivals: bool = False, setting: str = ""
    ) -> list[Spec]:
        """List the tuning runs of the models, or of the `rivals`. They never see the test set."""
        plan = self.plan(profile)
        searches = {each.setting: each for each in (plan.tuning, *plan.more_tuning)}
        tuning = searches.get(setting, Tuning()) if setting else plan.tuning
        specs = []
        for model, trials in tuning.trials.items():
            if (model in plan.rivals) == rivals:
                base = self.spec(model, profile, setting=tuning.setting)
                changes = tuning.spec | {"evaluate": "validation"}
                specs += [base.update(merge(changes, trial)) for trial in trials]
        return specs

    def sweep(
        self,
        name: str,
        profile: Profile = "laptop",
        seeds: Sequence[int] | None = None,
        values: Sequence[Any] | None = None,
    ) -> list[Spec]:
        """List every point of an ablation. `values` replace those of its first field."""
        sweeps = self.plan(profile).sweeps
        if name not in sweeps:
            raise InputError(
                f"{self.title} ({profile}) has no sweep {name!r}. Choose from: {list(sweeps)}."
            )
        sweep = sweeps[name]
        if values:
            part, field = sweep.fields[0]
            sweep = sweep.model_copy(update={"vary": merge(sweep.vary, {part: {field: values}})})
        return [
            self.spec(model, profile, seed, sweep.setting).update(point)
            for model in sweep.models
            for point in sweep.points()
            for seed in seeds or sweep.seeds or self.plan(profile).seeds
        ]


def _files() -> dict[str, Path]:
    """Find the registered recipes, and in their place any that the project has."""
    return RECIPES.loaded() | {file.stem: file for file in project_dir().glob("recipes/[!.]*.yaml")}


def recipe(name: str | Path) -> Recipe:
    """Read a recipe by its name, or by the path of its file."""
    file = _files().get(str(name), Path(name).expanduser())
    if file.suffix.lower() not in (".yaml", ".yml") or not file.is_file():
        raise InputError(
            f"There is no recipe named {str(name)!r}. Choose from: {', '.join(names())}; or give "
            "the path of a .yaml file."
        )
    return _parsed(file, file.read_bytes())


@cache
def _parsed(file: Path, content: bytes) -> Recipe:
    """Parse a recipe once. `content` is here to be part of the cache's key."""
    return Recipe.parse(read_yaml(file), f"the recipe {file}")


def read_yaml(file: Path) -> Any:
    try:
        _refuse_repeats(yaml.compose(file.read_bytes(), yaml.CSafeLoader), file, set())
        return yaml.load(file.read_bytes(), yaml.CSafeLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{file} is not valid YAML: {error}") from error


def _refuse_repeats(node: yaml.Node | None, file: Path, seen: set[yaml.Node]) -> None:
    """Refuse a key that is given twice. PyYAML would keep the last, and say nothing."""
    if not isinstance(node, yaml.CollectionNode) or node in seen:
        return
    seen.add(node)
    lines: dict[str, int] = {}
    for item in node.value:
        if isinstance(node, yaml.MappingNode):
            key, item = item
            name = str(key.value)
            line = key.start_mark.line + 1
            if name in lines:
                raise InputError(
                    f"The file {file} gives {name!r} twice, on line {lines[name]} and on line "
                    f"{line}. Keep one, or join them."
                )
            lines[name] = line
        _refuse_repeats(item, file, seen)


def names() -> list[str]:
    return sorted(_files())


def _fields(spec: Spec) -> Changes:
    return spec.model_dump(exclude={"seed"})


def _walk(ours: Changes, theirs: Changes, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name in dict.fromkeys([*ours, *theirs]):
        value = ours.get(name)
        if isinstance(value, dict) and isinstance(theirs.get(name), dict):
            yield from _walk(value, theirs[name], f"{prefix}{name}.")
        elif value != theirs.get(name):
            yield prefix + name, value


@cache
def _settings(
    data: str, model: str, profile: Profile, stamp: tuple[object, ...]
) -> list[tuple[str, Changes]]:
    """List each setting that runs this model on this data, with its spec's fields."""
    found = []
    for name in names():
        each = recipe(name)
        plan = each.profiles.get(profile)
        if not plan or plan.spec.get("data", {}).get("name") != data:
            continue
        prefix = "" if name in RECIPES else name  # the runs of a user's recipe are no headline runs
        for setting in ("", *plan.settings):
            # A model that this setting does not run need not make a valid spec under it.
            with suppress(InputError):
                spec = each._spec(model, profile, 0, setting)
                found.append((f"{prefix} {setting}".strip(), _fields(spec)))
    return found


def setting_of(spec: Spec) -> str:
    """Name a run's nearest setting and what differs from it; return "" for a headline run.

    So a record made under an earlier recipe can never pass for a headline result.
    """
    options = []
    own = _fields(spec)
    stamp = tuple((file, file.stat().st_mtime_ns) for file in _files().values())  # sees an edit
    for setting, fields in _settings(spec.data.name, spec.model, spec.profile, stamp):
        changed = [f"{name}={value}" for name, value in _walk(own, fields)]
        label = " ".join([setting, *changed]).strip()
        options.append((len(changed), bool(setting), label))
    if not options:
        return f"custom {spec.update({'seed': 0}).key[-10:]}"
    _, _, label = min(options)  # the fewest changes; in a tie, the headline runs
    return label
