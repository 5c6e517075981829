"""Builds the website from the docs and the notebooks' stored outputs: `build.py FOLDER`.

It runs no notebook and fetches nothing. A warning, such as a dead link, fails the build.
"""

import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

import nbformat
from sphinx.cmd.build import build_main

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
REPORT = "notebooks/25_report.ipynb"
ABOUT_CODE = ("01", "14", "15", "17", "19", "20")  # in the other notebooks, the code is folded away
COPIED = ("*.md", "*.cff", "LICENSE", "docs/*", "docs/site/*.md", "notebooks/*.ipynb")
LINKED = ("figures/*.png", "results/*", "results/tables/*.md", "notebooks/cctpaper/**/*")
LINK = re.compile(r"\]\((?!http|#)")
ANCHOR = re.compile(r"\]\(#[^)]*\)")


def stage(source: Path) -> None:
    """Copy the pages as they lie, so that their links hold. Only the report moves, to the top."""
    for pattern in (*COPIED, *LINKED):
        for file in filter(Path.is_file, ROOT.glob(pattern)):
            copy = source / file.relative_to(ROOT)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
    for table in source.glob("results/tables/*.md"):
        title = f"---\norphan: true\nnosearch: true\n---\n# Table `{table.stem}`\n\n"
        table.write_text(title + table.read_text("utf-8"), "utf-8")

    for file in source.glob("notebooks/*.ipynb"):
        notebook = nbformat.read(file, 4)
        for cell in notebook.cells:
            for shown in (output.get("data", {}) for output in cell.get("outputs", ())):
                if "text/html" in shown:  # a link there is to a file that only a run makes
                    shown["text/html"] = re.sub(r"</?a\b[^>]*>", "", shown["text/html"])
            if file == source / REPORT or "parameters" in cell.metadata.get("tags", ()):
                cell.metadata.tags = ["remove-input"] * (cell.cell_type == "code")
            elif cell.cell_type == "code" and not file.name.startswith(ABOUT_CODE):
                cell.metadata.tags = ["hide-input"]
        nbformat.write(notebook, file)

    report = nbformat.read(source / REPORT, 4)
    (source / REPORT).unlink()
    contents = source / "docs/site/contents.md"
    report.cells.append(nbformat.v4.new_markdown_cell(contents.read_text("utf-8")))
    contents.unlink()
    moved = LINK.sub("](notebooks/", nbformat.writes(report)).replace("](notebooks/../", "](")
    (source / "index.ipynb").write_text(moved, "utf-8")
    for page in [*source.rglob("*.md"), *source.rglob("*.ipynb")]:
        text = re.sub(r"\]\([\w./]*25_report\.ipynb", "](/index.ipynb", page.read_text("utf-8"))
        # JupyterLab keeps a heading's capitals and apostrophes in its anchor, and Sphinx does not.
        text = ANCHOR.sub(lambda link: link[0].lower().replace("'", ""), text)
        page.write_text(text, "utf-8")


def main(folder: str) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        source, built = Path(scratch, "source"), Path(scratch, "built")
        stage(source)
        options = ["-q", "-W", "--keep-going", "-c", str(HERE), "-d", f"{scratch}/trees"]
        if status := build_main([*options, str(source), str(built)]):
            return status
        # As a script, and not as files to fetch, so that the site also works from a disk.
        numbers = {file.stem: json.loads(file.read_bytes()) for file in HERE.glob("*.json")}
        (built / "_static/numbers.js").write_text(f"const NUMBERS = {json.dumps(numbers)};")
        shutil.copytree(built, folder, dirs_exist_ok=True)
    print(f"Open {Path(folder, 'index.html')} in a browser.")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
