"""Runs notebooks through papermill with this very Python, and relays what they log."""

import json
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import papermill
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpec
from jupyter_core.utils import run_sync
from traitlets.config import Config

from cctlib.progress import LOG_VARIABLE

LONGEST_SOCKET_FOLDER = 90  # a socket's whole path may have about 100 bytes


def transport(folder: str | Path) -> Config:
    """Ask for sockets in a private folder, if possible: over TCP, ipykernel prints a warning."""
    if os.name != "posix" or len(os.fsencode(folder)) > LONGEST_SOCKET_FOLDER:
        return Config()
    return Config(KernelManager={"transport": "ipc", "ip": f"{folder}/k"})


class ThisPython(AsyncKernelManager):
    """Starts the Python that we run in, whatever kernels this machine has registered."""

    def __init__(self, scratch: Path, variables: dict[str, str]) -> None:
        super().__init__(config=transport(scratch))
        self.variables = variables

    @property
    def kernel_spec(self) -> KernelSpec:
        argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        return KernelSpec(argv=argv, language="python", env=self.variables)


class Kernel:
    """Runs notebooks in turn in one process, so that torch is imported only once.

    Args:
        scratch: a private folder for its sockets and its log.
        variables: added to its environment.
    """

    def __init__(self, scratch: Path, variables: dict[str, str]) -> None:
        self.scratch = scratch
        self.log = scratch / "log"
        self.variables = variables | {LOG_VARIABLE: str(self.log)}
        self.manager = ThisPython(scratch, {})

    def run(
        self, file: Path, out: Path, values: dict[str, Any], on_log: Callable[[str, str], None]
    ) -> None:
        """Run a notebook with none of the last one's variables, and write the result to `out`."""
        # As in JupyterLab, a notebook imports what lies beside it: its own copy of cctpaper.
        folders = [str(file.absolute().parent), os.environ.get("PYTHONPATH")]
        variables = self.variables | {"PYTHONPATH": os.pathsep.join(filter(None, folders))}
        if self.manager.has_kernel and self.manager.variables == variables:
            client = self.manager.blocking_client()
            client.execute("%reset -f", silent=True, reply=True)
            client.stop_channels()
        else:
            self.stop()
            self.manager = ThisPython(self.scratch, variables)
        with _relayed(self.log, on_log):
            papermill.execute_notebook(
                file,
                out,
                values,
                kernel_name="python3",
                km=self.manager,
                progress_bar=False,
                request_save_on_cell_execute=False,
            )

    def stop(self) -> None:
        """End the process. The next notebook starts a new one."""
        if self.manager.has_kernel:
            run_sync(self.manager.shutdown_kernel)(now=True)


@contextmanager
def _relayed(log: Path, on_log: Callable[[str, str], None]) -> Iterator[None]:
    """Pass on the kind and the text of each line that is logged during the block."""
    log.write_text("")
    done = threading.Event()

    def follow() -> None:
        with log.open(encoding="utf-8") as stream:
            pending = ""
            last = False
            while not last:
                last = done.wait(0.2)
                *lines, pending = (pending + stream.read()).split("\n")
                for line in lines:
                    on_log(*json.loads(line))

    thread = threading.Thread(target=follow)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
