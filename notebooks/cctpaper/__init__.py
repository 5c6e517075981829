"""What serves this paper alone, and is too long for a notebook's cell. It is yours to change."""

from cctlib.explain.text import Text
from cctpaper.lab import Lab
from cctpaper.looks import look
from cctpaper.stats import ci95, gaps, paired

__all__ = ["Lab", "Text", "ci95", "gaps", "look", "paired"]
