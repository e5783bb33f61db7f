"""Step 2 of metamodeling: a module for each way to join variables."""

from couplers.agree import Agree
from couplers.drive import OWN, Drive
from couplers.pool import Pool
from couplers.set import Set

__all__ = ["OWN", "Agree", "Drive", "Pool", "Set"]
