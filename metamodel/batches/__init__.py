"""The one runner of batches of costly runs."""

from metamodel.batches.keeping import UnkeptRunsWarning
from metamodel.batches.run import Course, Run, RunError, Task
from metamodel.batches.runner import run_batch

__all__ = ["Course", "Run", "RunError", "Task", "UnkeptRunsWarning", "run_batch"]
