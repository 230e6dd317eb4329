"""Migrates, inserts and migrates again, in a project made in the current folder. Prints the IDs."""

import shutil
import sys
from pathlib import Path

import django
from django.apps import apps
from django.conf import settings
from django.core.management import call_command

Path("shop").mkdir()
shutil.copy(Path(__file__).with_name("django_models.py"), "shop/models.py")
sys.path.append(str(Path.cwd()))
settings.configure(
    INSTALLED_APPS=["shop"],
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres"}},
)
django.setup()

call_command("makemigrations", "shop", verbosity=0)
call_command("migrate", verbosity=0)
order_model = apps.get_model("shop.Order")
orders = [order_model.objects.create() for _ in range(3)]
# Exits with an error if it would write another migration.
call_command("makemigrations", "shop", check_changes=True, verbosity=0)
for order in orders:
    print(order.id, order.number, sep="|")
