"""From TARGET and ``--set`` to a metamodel or a study."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from metamodel import plugins
from metamodel.cli.terminal import Stages, plain_warnings
from metamodel.errors import InputError, unknown
from metamodel.files.document import Document
from metamodel.files.reading import read_located
from metamodel.graph import Metamodel
from metamodel.study import Study


@dataclass(frozen=True)
class Target:
    """A `file` or a `study`, with its metamodel if it has one. The `document` says where its faults were written."""

    metamodel: Metamodel | None
    document: Document
    overrides: dict[str, str]
    file: Path | None = None
    study: Study | None = None

    @property
    def settings(self) -> dict[str, Any]:
        """What the user typed, and every option of a study."""
        options = {"options": self.study.model_dump()} if self.study else {}
        return {"target": self.document.source, "set": self.overrides, **options}


def load(target: str, settings: Sequence[str]) -> Target:
    """A study comes before a file of the same name, which ``./name`` reaches."""
    overrides, file = parse_overrides(settings), Path(target).expanduser()
    if target in plugins.installed("studies"):
        kind = plugins.load("studies", target)
        has_metamodel = kind.metamodel is not Study.metamodel
        document = Document(target)
        document.override(overrides)
        with document.located(), plain_warnings(), Stages() as announce:
            announce("Preparing the models")
            study = kind(**document.data)
            return Target(study.metamodel() if has_metamodel else None, document, overrides, study=study)
    if file.name == target and not file.suffix and not any(other.name == target for other in Path().iterdir()):
        files = sorted(other.name for other in Path().glob("*.y*ml"))
        raise unknown("study or file", target, [*plugins.installed("studies"), *files])
    return Target(*read_located(target, overrides), overrides, file=file)


def parse_overrides(settings: Sequence[str]) -> dict[str, str]:
    """The value of each ``--set``, by its key."""
    overrides: dict[str, str] = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not (equals and key.strip() and value.strip()):
            raise InputError(f"--set {setting}: expected KEY=VALUE, as in --set time.count=100. To unset, give null.")
        overrides.pop(key.strip(), None)  # settings apply in the order of their last mention
        overrides[key.strip()] = value
    return overrides
