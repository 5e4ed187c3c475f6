"""The two tables, as models so that `migrate` creates them and a test's `flush` empties them."""

from django.db import models


class OutboxRow(models.Model):
    place = models.BigAutoField(primary_key=True)
    id = models.CharField(max_length=64, unique=True)
    app = models.CharField(max_length=100)
    request = models.TextField()

    class Meta:
        db_table = "casework_outbox"
        default_permissions = ()


class Marker(models.Model):
    id = models.CharField(max_length=64, primary_key=True)
    app = models.CharField(max_length=100)
    committed = models.IntegerField()
    shut_out = models.IntegerField()
    result = models.TextField(null=True)
    tenant = models.TextField(null=True)
    run_id = models.CharField(max_length=64, null=True, db_index=True)
    call_id = models.BigIntegerField(null=True)

    class Meta:
        db_table = "casework_transactions"
        default_permissions = ()
