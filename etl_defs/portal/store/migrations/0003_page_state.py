import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = (("portal", "0002_audit_trail"),)

    operations = (
        migrations.CreateModel(
            name="Submission",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                ("location", models.TextField(default="")),
            ],
        ),
        migrations.AddField(
            model_name="delivery",
            name="version",
            field=models.IntegerField(default=0),
        ),
    )
