"""Mail: `notices` says who is told what, `outbox` keeps it until it is sent, and `smtp` sends it."""

from etl_defs.portal.mail.notices import (
    approval_waiting,
    blocked,
    commented,
    configured,
    flagged,
    password_link,
    remind,
    remind_of_overdue,
    sent_back,
    sign_offs_void,
    waiver_decided,
    waiver_requested,
)
from etl_defs.portal.mail.outbox import IN_A_COMMAND, dismiss, send_again, send_queued, undelivered

__all__ = [
    "IN_A_COMMAND",
    "approval_waiting",
    "blocked",
    "commented",
    "configured",
    "dismiss",
    "flagged",
    "password_link",
    "remind",
    "remind_of_overdue",
    "send_again",
    "send_queued",
    "sent_back",
    "sign_offs_void",
    "undelivered",
    "waiver_decided",
    "waiver_requested",
]
