"""Running the commands on a page of the manual."""

import re
import shlex
from contextlib import chdir
from pathlib import Path

from tests.support.commands import run_command

ROOT = Path(__file__).parents[2]
MODULES = {
    "tdamci": "main",
    "tdamci-demo": "demo",
    "tdamci-import": "importing",
    "tdamci-predict": "predict",
}


def read_code_blocks(page, language):
    """Return the fenced blocks of ``language`` on ``page``, a path or a name under docs/."""
    path = page if isinstance(page, Path) else ROOT / f"docs/{page}.md"
    return re.findall(rf"^```{language}\n(.*?)^```", path.read_text(), re.MULTILINE | re.DOTALL)


def read_shell_lines(page):
    """Return the commands in the sh blocks of ``page``, with continued lines joined."""
    return [
        line
        for block in read_code_blocks(page, "sh")
        for line in block.replace("\\\n", "").splitlines()
    ]


def run_documented_commands(page, directory, *tdamci_options):
    """Run the commands of ``page`` in ``directory``, and return their stderr.

    ``tdamci_options`` are appended to each ``tdamci`` command.
    """
    stderr = ""
    with chdir(directory):
        for line in read_shell_lines(page):
            program, *arguments = shlex.split(line, comments=True)
            if program == "tdamci":
                arguments += tdamci_options
            stderr += run_command(MODULES[program], *arguments)
    return stderr
