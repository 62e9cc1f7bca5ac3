from . import mail as mail
from . import store as store
from . import summary as summary
from . import workflow as workflow
from . import workspace as workspace
from .jobs.queue import wait_for as wait_for
