"""What a Celery worker loads, in the project's folder: `celery -A etl_defs.worker worker`."""

from dagster_celery.make_app import make_app
from dagster_celery.tasks import create_task
from dotenv import load_dotenv

from etl_defs.catalogue import Catalogue
from etl_defs.orchestration.runtime.celery_executor import ClusterExecutor

load_dotenv(Catalogue.find().root / ".env")
app = make_app(ClusterExecutor().app_args())  # type: ignore[no-untyped-call]
create_task(app)
