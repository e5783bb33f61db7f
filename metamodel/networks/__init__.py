"""Bayesian networks, static and dynamic, as users write them."""

from metamodel.networks.clock import Clock
from metamodel.networks.fitted import Fitted, Inner
from metamodel.networks.network import Network
from metamodel.networks.switch import Switch
from metamodel.networks.variable import Override, Variable

__all__ = ["Clock", "Fitted", "Inner", "Network", "Override", "Switch", "Variable"]
