from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = (("portal", "0007_corrections"),)

    operations = (
        migrations.AddField(
            model_name="revision",
            name="preceded_by",
            field=models.ForeignKey(null=True, on_delete=models.PROTECT, related_name="+", to="portal.delivery"),
        ),
    )
