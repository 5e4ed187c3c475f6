from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True
    operations = (
        migrations.CreateModel(
            "Claim",
            [
                ("id", models.BigAutoField(primary_key=True, auto_created=True, verbose_name="ID")),
                ("account", models.CharField(max_length=100)),
                ("cents", models.PositiveIntegerField()),
            ],
        ),
        migrations.CreateModel(
            "Booking",
            [
                ("id", models.BigAutoField(primary_key=True, auto_created=True, verbose_name="ID")),
                ("claim", models.ForeignKey("insurer.Claim", models.PROTECT)),
                ("transfer", models.CharField(max_length=100)),
            ],
        ),
    )
