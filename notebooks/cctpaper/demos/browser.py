"""Two widgets that ipywidgets lacks: an upload of any size, and a picture that can be clicked."""

from typing import Any

import anywidget
import traitlets

MOST_MEGABYTES = 50


class Upload(anywidget.AnyWidget):
    """Like `FileUpload`, but in pieces: Jupyter's server drops a message of over 10 MiB."""

    _esm = """
    const PIECE = 2 ** 21;
    export default {
      render({ model, el }) {
        const button = Object.assign(document.createElement("button"), {
          className: "jupyter-widgets jupyter-button widget-upload",
          textContent: "Upload a photo",
        });
        const input = Object.assign(document.createElement("input"), {
          type: "file", accept: "image/*,.heic", hidden: true,
        });
        button.onclick = () => input.click();
        input.onchange = async () => {
          const [file] = input.files;
          if (!file) return;
          const { name, size } = file;
          const sent = size > model.get("most_bytes") ? 0 : size;
          let start = 0;
          do {
            const piece = await file.slice(start, Math.min(start + PIECE, sent)).arrayBuffer();
            model.send({ name, size, start, last: start + PIECE >= sent }, undefined, [piece]);
            start += PIECE;
          } while (start < sent);
          input.value = "";  // so that the same file can be chosen again
        };
        el.append(button, input);
      },
    };
    """
    most_bytes = traitlets.Int(MOST_MEGABYTES * 10**6).tag(sync=True)
    value: Any = traitlets.Any(())  # a file, as `FileUpload` has it; this stays in the kernel

    def __init__(self) -> None:
        super().__init__()
        self._content = bytearray()
        self._count = 0
        self.on_msg(self._received)

    def _received(self, _: object, message: dict[str, Any], pieces: list[memoryview]) -> None:
        self._content[message["start"] :] = b"".join(pieces)
        if message["last"]:
            self._count += 1  # or the same file would be no change
            self.value = [message | {"content": bytes(self._content), "count": self._count}]


class Clickable(anywidget.AnyWidget):
    """Shows an SVG. A click on a shape that has `data-pick` sets `picked`."""

    _esm = """
    export default {
      render({ model, el }) {
        const draw = () => { el.innerHTML = model.get("value"); };
        model.on("change:value", draw);
        el.onclick = ({ target }) => {
          if (target.dataset.pick) {
            model.set("picked", target.dataset.pick);
            model.save_changes();
          }
        };
        draw();
      },
    };
    """
    value = traitlets.Unicode().tag(sync=True)
    picked = traitlets.Unicode().tag(sync=True)
