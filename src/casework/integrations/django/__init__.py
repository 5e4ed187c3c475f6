"""Starts, events and writes that commit with Django's transaction. It needs the extra `django`."""

from casework.extras import needs

with needs("django", "working with Django"):
    from casework.integrations.django.database import Database

__all__ = ["Database"]
