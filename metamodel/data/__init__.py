"""Tables, and the measurements that they hold."""

from metamodel.data.dataset import Dataset
from metamodel.data.table import Table, read_table

__all__ = ["Dataset", "Table", "read_table"]
