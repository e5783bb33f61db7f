"""The one runner of batches of costly runs."""

from metamodel.batches.keeping import UnkeptRunsWarning
from metamodel.batches.run import Run, RunError, Task
from metamodel.batches.runner import run_batch
from metamodel.input_models.signal import Course

__all__ = ["Course", "Run", "RunError", "Task", "UnkeptRunsWarning", "run_batch"]
