"""Sphinx's settings. `build.py` gathers the pages."""

from typing import Any

from docutils import nodes
from latex2mathml.converter import convert

import cctlib

project = "cctlib"
release = cctlib.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["notebooks/cctpaper"]
default_role = "literal"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
napoleon_custom_sections = [("Our additions", "params_style")]

myst_enable_extensions = ["dollarmath"]
myst_dmath_allow_digits = False
myst_heading_anchors = 3
nb_execution_mode = "off"
nb_render_markdown_format = "myst"

html_theme = "furo"
html_title = "cctlib"
html_math_renderer = "mathml"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_copy_source = False
html_show_copyright = False
html_show_search_summary = False  # it fetches pages, which a browser refuses to do from a disk


def _equation(writer: Any, node: nodes.Element) -> None:
    """Write an equation as MathML, which browsers draw with no script or font from elsewhere."""
    if isinstance(node, nodes.math_block):
        writer.body.append(f'<div class="equation">{convert(node.astext(), display="block")}</div>')
    else:
        writer.body.append(convert(node.astext()))
    raise nodes.SkipNode


def setup(app: Any) -> None:
    app.add_html_math_renderer("mathml", (_equation, None), (_equation, None))
