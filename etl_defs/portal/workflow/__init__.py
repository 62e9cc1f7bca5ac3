"""What people do to a delivery. The pages, the commands and the inbox all act through these functions.

Each takes the `person` who acts and the `delivery`. It locks the delivery's row, checks the permissions, and commits
the change together with its audit entry and its mail. Otherwise it raises `Refused`, and nothing has changed.

A sign-off names the `revision` that the person looked at. A page also gives the delivery's `version`, and its action
is refused if anyone has changed the delivery since.

Example:
    delivery = workflow.create(clerk, provider, "monthly-ledger", Period.parse("2026-03"), {})
    workflow.upload(clerk, delivery, [DeliveredFile("journal", Path("march.csv"))])
    portal.wait_for(delivery)
    workflow.confirm(clerk, delivery, revision=1)
    workflow.approve(approver, delivery, revision=1)
"""

from etl_defs.portal.workflow.actions import (
    add_files,
    approve,
    assign_file,
    comment,
    confirm,
    export,
    find,
    open_package,
    open_violations,
    remove_file,
    send_back,
    update_contract,
    upload,
    withdraw,
)
from etl_defs.portal.workflow.corrections import check_again, correct
from etl_defs.portal.workflow.creation import create
from etl_defs.portal.workflow.periods import consolidate, remind, update_all
from etl_defs.portal.workflow.permissions import may_create, possible_actions
from etl_defs.portal.workflow.waivers import decline_waiver, request_waiver, revoke_waiver, waive

__all__ = [
    "add_files",
    "approve",
    "assign_file",
    "check_again",
    "comment",
    "confirm",
    "consolidate",
    "correct",
    "create",
    "decline_waiver",
    "export",
    "find",
    "may_create",
    "open_package",
    "open_violations",
    "possible_actions",
    "remind",
    "remove_file",
    "request_waiver",
    "revoke_waiver",
    "send_back",
    "update_all",
    "update_contract",
    "upload",
    "waive",
    "withdraw",
]
