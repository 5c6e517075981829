"""The pixel test of `cctlib.audit`, for each kind of explanation on CUB."""

import tempfile

import cctlib
from cctlib.errors import MissingWeightsError
from cctlib.files import output_dir
from cctpaper.benchmarks.record import Row

# The model, its setting, and whether measured votes take the place of its own explanation.
TESTED = (
    ("linear", "", False),
    ("ct", "", False),
    ("cct-sa", "", False),
    ("cct-sa", "", True),
    ("cct-grounded", "isolated", False),
    ("cct-grounded", "measured", False),
)
KEPT = ("within_photo_correlation", "top_is_costliest", "top_region", "random_region", "shared")


def pixels(images: int = 40) -> list[Row]:
    """Test each model's first seed on the same random test images."""
    rows = []
    runner = cctlib.Runner(output_dir())
    with tempfile.TemporaryDirectory() as scratch:
        for model, setting, measured in TESTED:
            spec = cctlib.recipe("cub").spec(model, setting=setting)
            try:
                trained = runner.model(runner.run(spec))
            except MissingWeightsError:  # train it again, and spare the test set's features
                again = cctlib.Runner(scratch, fresh=True)
                trained = again.model(again.run(spec.update({"evaluate": "validation"})))
            found = cctlib.audit(trained, images=images, pixels=images, measured=measured).metrics
            about = {"model": model, "setting": setting, "measured": measured, "images": images}
            rows.append(about | {name: x for name, x in found.items() if name.startswith(KEPT)})
    return rows
