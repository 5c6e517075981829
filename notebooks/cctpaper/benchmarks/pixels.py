"""`cctlib.audit` in pixels, of the models of CUB."""

import tempfile

import cctlib
from cctlib.errors import MissingWeightsError
from cctlib.files import output_dir
from cctpaper.benchmarks.record import Row

# The model and its setting, each at its first seed.
OCCLUDED = (
    ("linear", ""),
    ("ct", ""),
    ("cct-boqsa", "located"),
    ("cct-grounded", ""),
    ("cct-grounded", "parts"),
    ("cct-grounded", "isolated"),
)


def pixels(images: int = 40) -> list[Row]:
    """On a fixed sample of the test images."""
    rows = []
    runner = cctlib.Runner(output_dir())
    with tempfile.TemporaryDirectory() as scratch:
        for model, setting in OCCLUDED:
            spec = cctlib.recipe("cub").spec(model, setting=setting)
            try:
                trained = runner.model(runner.run(spec))
            except MissingWeightsError:  # train it again, and spare the test set's features
                again = cctlib.Runner(scratch, fresh=True)
                trained = again.model(again.run(spec.update({"evaluate": "validation"})))
            found = cctlib.audit(trained, images=images, pixels=images).metrics
            own = {name: x for name, x in found.items() if "region" in name or "vote_" in name}
            about = {"model": model, "setting": setting, "images": images}
            rows.append(about | own | {"hidden_area": found["hidden_area"]})
    return rows
