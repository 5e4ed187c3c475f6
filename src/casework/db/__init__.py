"""The two databases behind one kind of transaction."""

from casework.db.database import Database
from casework.db.transaction import Table, Transaction

__all__ = ["Database", "Table", "Transaction"]
