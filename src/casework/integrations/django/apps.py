"""The entry in `INSTALLED_APPS`."""

from django.apps import AppConfig


class CaseworkConfig(AppConfig):
    name = "casework.integrations.django"
    label = "casework"
