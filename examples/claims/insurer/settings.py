import os
from typing import Any
from urllib.parse import urlsplit

SECRET_KEY = "an example, and no secret"
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "testserver"]
INSTALLED_APPS = ["casework.integrations.django", "insurer"]
ROOT_URLCONF = "insurer.views"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"

_url = urlsplit(os.environ.get("CLAIMS_DB", "sqlite:///insurer.db"))
_database: dict[str, Any] = {"ENGINE": "django.db.backends.sqlite3"}
if _url.scheme.startswith("postgresql"):
    _database = {
        "ENGINE": "django.db.backends.postgresql",
        "HOST": _url.hostname,
        "PORT": _url.port,
    }
    _database |= {"USER": _url.username, "PASSWORD": _url.password}
DATABASES = {"default": {**_database, "NAME": _url.path[1:], "ATOMIC_REQUESTS": True}}
