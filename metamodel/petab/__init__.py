"""Problems in PEtab format 1, as calibrations."""

from metamodel.petab.calibration import Petab, PetabFit
from metamodel.petab.reading import read_petab

__all__ = ["Petab", "PetabFit", "read_petab"]
