"""Claims, with Django.

export STRIPE_API=...    # as `python fake_stripe.py` prints it
python manage.py migrate
python manage.py runserver & python manage.py casework worker
"""

import os
import sys

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "insurer.settings")
    execute_from_command_line(sys.argv)
