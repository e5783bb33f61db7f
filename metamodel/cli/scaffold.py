"""``metamodel new-plugin``."""

import keyword
import re
import shutil
import sys
from importlib.metadata import distributions, version
from importlib.util import find_spec
from pathlib import Path
from string import Template

from metamodel.errors import InputError
from metamodel.files.atomic import unwritable
from metamodel.files.names import file_stems
from metamodel.plugins import DISTRIBUTION

TEMPLATE = Path(__file__).with_name("template")
# Such a name means itself in Python, TOML, YAML, Markdown and a shell, so the templates need no escapes.
NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*")
LONGEST = 30


def write_plugin(name: str) -> None:
    """Write the package into a new folder of that name. If that fails, nothing is left of it."""
    if len(name) > LONGEST or not NAME.fullmatch(name):
        raise InputError(
            f"{name!r:.60} cannot name a plugin. Use up to {LONGEST} of the letters a to z and digits, starting with a "
            "letter, with - or _ between words, as in my-lab."
        )
    folder, module = Path(name), name.lower().replace("-", "_")
    if folder.exists(follow_symlinks=False):
        raise InputError(f"{name} exists already, and is left as it is. Choose another name, or move it away.")
    if _is_taken(module):
        raise InputError(f"the name {name} is taken by Python, the system or an installed package. Choose another.")
    words = {"name": name, "module": module, "version": version(DISTRIBUTION)}
    try:
        folder.mkdir()
    except OSError as error:
        raise unwritable(folder, error) from error
    try:
        for source in TEMPLATE.rglob("*.in"):
            parts = source.relative_to(TEMPLATE).with_suffix("").parts
            path = folder.joinpath(*(module if part == "package" else part for part in parts))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(Template(source.read_text("utf-8")).substitute(words), "utf-8")
    except OSError as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise unwritable(folder, error) from error


def _is_taken(module: str) -> bool:
    reserved = keyword.iskeyword(module) or module in sys.stdlib_module_names or file_stems([module]) != [module]
    return reserved or find_spec(module) is not None or any(distributions(name=module))
