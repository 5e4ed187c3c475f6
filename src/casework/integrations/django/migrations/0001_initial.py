from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True
    operations = (
        migrations.CreateModel(
            name="OutboxRow",
            fields=[
                ("place", models.BigAutoField(primary_key=True, serialize=False)),
                ("id", models.CharField(max_length=64, unique=True)),
                ("app", models.CharField(max_length=100)),
                ("request", models.TextField()),
            ],
            options={"db_table": "casework_outbox", "default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Marker",
            fields=[
                ("id", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("app", models.CharField(max_length=100)),
                ("committed", models.IntegerField()),
                ("shut_out", models.IntegerField()),
                ("result", models.TextField(null=True)),
                ("tenant", models.TextField(null=True)),
                ("run_id", models.CharField(db_index=True, max_length=64, null=True)),
                ("call_id", models.BigIntegerField(null=True)),
            ],
            options={"db_table": "casework_transactions", "default_permissions": ()},
        ),
    )
