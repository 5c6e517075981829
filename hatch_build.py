"""A wheel has cctpaper as a package of its own. An editable install uses it where it lies."""

from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class WithPaper(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "standard":
            build_data["force_include"]["notebooks/cctpaper"] = "cctpaper"
