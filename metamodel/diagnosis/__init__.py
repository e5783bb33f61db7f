"""What causes each conflict, what informed each parameter, and what rests on a coupler's width.

docs/diagnosis.md describes the methods. All of them work on the linear graph of the conflict tests.
"""

from metamodel.diagnosis.information import information
from metamodel.diagnosis.result import Conflict, Diagnosis, Suspect, diagnose
from metamodel.diagnosis.sensitivity import sensitivity
from metamodel.diagnosis.sides import Side

__all__ = ["Conflict", "Diagnosis", "Side", "Suspect", "diagnose", "information", "sensitivity"]
