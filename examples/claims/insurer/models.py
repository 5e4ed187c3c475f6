from django.db import models


class Claim(models.Model):
    account = models.CharField(max_length=100)
    cents = models.PositiveIntegerField()


class Booking(models.Model):
    claim = models.ForeignKey(Claim, models.PROTECT)
    transfer = models.CharField(max_length=100)
