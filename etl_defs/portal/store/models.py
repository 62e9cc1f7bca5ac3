"""The tables of the store. Only `workflow` and `jobs.tasks` change a delivery, and only `workspace` the rest."""

from collections.abc import Set
from functools import cached_property
from typing import Literal, Self

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.db import models
from django.db.models import CASCADE, PROTECT, Q
from django.utils import timezone

from etl_defs.deliveries import Period
from etl_defs.portal.errors import Forbidden


class Role(models.TextChoices):
    OWNER = "owner"
    ADMIN = "admin"
    APPROVER = "approver"
    MEMBER = "member"
    PROVIDER = "provider"


MANAGERS = frozenset({Role.OWNER, Role.ADMIN})
APPROVERS = MANAGERS | {Role.APPROVER}
ORGANISATION = APPROVERS | {Role.MEMBER}
EVERYONE = ORGANISATION | {Role.PROVIDER}

STAGES = ("CREATED", "UPLOADED", "PARSED", "TRANSFORMED", "VALIDATED", "CONFIRMED", "APPROVED", "EXPORTED")


class Status(models.TextChoices):
    """What a delivery waits for."""

    BROKEN = "broken", "Needs repair"
    BLOCKED = "blocked", "Needs correction"
    SENT_BACK = "sent_back", "Sent back"
    TO_APPROVE = "to_approve", "Awaiting approval"
    TO_EXPORT = "to_export", "Ready to export"
    TO_CONFIRM = "to_confirm", "Ready to confirm"
    WAITING = "waiting", "Waiting for files"
    CHECKING = "checking", "Checking"
    EXPORTING = "exporting", "Exporting"
    EXPORTED = "exported", "Exported"
    SUPERSEDED = "superseded", "Superseded"
    WITHDRAWN = "withdrawn", "Withdrawn"


class Shown(models.TextChoices):
    """Statuses that are shown but never stored. `DUE` is that of a period without a delivery."""

    OVERDUE = "overdue", "Overdue"
    DUE = "due", "Due"
    TO_ASSIGN = "to_assign", "File needs a role"
    TO_WAIVE = "to_waive", "Waiver requested"
    GAP = "gap", "Awaiting the previous period"
    TO_RECHECK = "to_recheck", "Needs a new check"
    FLAGGED = "flagged", "Exported, flagged"


SEALED = (Status.EXPORTED, Status.SUPERSEDED)
CLOSED = (*SEALED, Status.WITHDRAWN)
UNCHECKED = (Status.WAITING, Status.CHECKING, Status.WITHDRAWN)

_HELD_UP_BY_A_FILE = (Status.WAITING, Status.TO_CONFIRM, Status.TO_APPROVE, Status.TO_EXPORT)
_RESTS_ON_ITS_CHECK = (Status.BLOCKED, Status.SENT_BACK, Status.TO_CONFIRM, Status.TO_APPROVE, Status.TO_EXPORT)


def is_flagged() -> Q:
    """For a query: whether a delivery's previous period has been corrected, or first exported, since its check."""
    # A join would read every revision's row, with its result.
    corrected = Revision.objects.filter(basis__status=Status.SUPERSEDED)
    preceded = Revision.objects.filter(preceded_by__gt=0)  # A range uses the index, unlike "is not null".
    return Q(revision__in=corrected.values("pk")) | Q(revision__in=preceded.values("pk"))


def shown_status() -> models.Case:
    """For a query: a delivery's status, unless something more telling holds it up."""
    flagged = is_flagged()
    has_gap = models.Exists(Revision.objects.filter(pk=models.OuterRef("revision"), gap=True))
    conditions = {
        Shown.OVERDUE: Q(status=Status.WAITING, due_on__lt=timezone.localdate()),
        Shown.TO_ASSIGN: Q(status__in=_HELD_UP_BY_A_FILE, unassigned__0__isnull=False),
        Shown.TO_RECHECK: Q(flagged, status__in=_RESTS_ON_ITS_CHECK),
        Shown.FLAGGED: Q(flagged, status=Status.EXPORTED),
        Shown.TO_WAIVE: Q(status=Status.BLOCKED, waiver_requests__0__isnull=False),
        Shown.GAP: Q(status=Status.BROKEN) & has_gap,
    }
    cases = (models.When(condition, then=models.Value(shown)) for shown, condition in conditions.items())
    return models.Case(*cases, default="status", output_field=models.CharField())


class Workspace(models.Model):
    """There is one row."""

    name = models.CharField(max_length=100, default="Deliveries")
    stage_timing = models.BooleanField(default=False)


class Provider(models.Model):
    name = models.CharField(max_length=100, unique=True)
    slug = models.SlugField(max_length=100, unique=True, allow_unicode=True)
    """Names the provider in commands and in the inbox. It stays when the name changes."""

    class Meta:
        ordering = ("name",)

    def __str__(self) -> str:
        return self.name


class PersonManager(BaseUserManager):
    def get_by_natural_key(self, email: str) -> "Person":
        return self.get(email=email.lower())


class Person(AbstractBaseUser):
    email = models.EmailField(unique=True)
    name = models.CharField(max_length=100)
    role = models.CharField(max_length=20, choices=Role)
    provider = models.ForeignKey(Provider, PROTECT, null=True, blank=True, related_name="people")
    is_active = models.BooleanField(default=True)
    session_generation = models.IntegerField(default=0)
    """Raising it ends the person's sessions for good."""

    objects = PersonManager()
    USERNAME_FIELD = "email"

    class Meta:
        ordering = ("name",)
        constraints = (
            models.CheckConstraint(
                name="only_providers_have_a_provider",
                condition=Q(role="provider", provider__isnull=False) | (~Q(role="provider") & Q(provider=None)),
            ),
        )

    def __str__(self) -> str:
        return f"{self.name} <{self.email}>" if self.email else self.name

    def get_session_auth_hash(self) -> str:
        return f"{super().get_session_auth_hash()}{self.session_generation or ''}"

    def require_role(self, roles: Set[object]) -> None:
        if not self.is_active or self.role not in roles:
            raise Forbidden("Your role does not allow this.")

    @property
    def in_organisation(self) -> bool:
        return self.role in ORGANISATION

    @property
    def manages(self) -> bool:
        return self.role in MANAGERS

    def shown_address(self, email: str) -> str:
        """Someone's address as this person gets it. A provider's people get only those of their colleagues."""
        return email if self.in_organisation or email in self._colleagues else ""

    @cached_property
    def _colleagues(self) -> set[str]:
        return set(self.provider.people.values_list("email", flat=True))


class PasswordLink(models.Model):
    """A link for choosing a password. Deleting the row ends the link."""

    person = models.ForeignKey(Person, CASCADE, related_name="password_links")
    maker = models.ForeignKey(Person, CASCADE, null=True, related_name="+")
    """The owner or admin who made it. There is none if the person asked for it."""


class SignInFailure(models.Model):
    """The failures since an address last signed in. The address need not belong to anyone."""

    email = models.CharField(max_length=254, unique=True)
    count = models.IntegerField(default=0)
    at = models.DateTimeField(default=timezone.now)


class ProviderQuerySet(models.QuerySet):
    def visible_to(self, person: Person) -> Self:
        return self if person.in_organisation else self.filter(provider=person.provider)


class Assignment(models.Model):
    """A provider delivers under a contract."""

    provider = models.ForeignKey(Provider, PROTECT, related_name="assignments")
    contract = models.CharField(max_length=100)
    since = models.DateField()
    """The first delivery is expected for the period that holds this day."""
    context = models.JSONField(default=dict)
    layout = models.CharField(max_length=100, default="")
    """One of the contract's layouts, or "" for its sources as they are declared."""

    objects = ProviderQuerySet.as_manager()

    class Meta:
        ordering = ("provider__name", "contract")
        constraints = (models.UniqueConstraint(name="assigned_once", fields=("provider", "contract")),)


class Snapshot(models.Model):
    """A contract and its catalogues as they were."""

    digest = models.CharField(max_length=64, unique=True)
    title = models.TextField()
    version = models.TextField()
    contract_sha256 = models.CharField(max_length=64)
    catalogues = models.JSONField()
    """Name to SHA-256, or to null for a catalogue whose file could not be read."""


class Delivery(models.Model):
    provider = models.ForeignKey(Provider, PROTECT, related_name="deliveries")
    contract = models.CharField(max_length=100)
    period_start = models.DateField()
    period_end = models.DateField()
    context = models.JSONField(default=dict)
    """Its keys are sorted, since SQLite compares it as text."""
    due_on = models.DateField(null=True)
    created_by = models.ForeignKey(Person, PROTECT, null=True, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)
    changed_at = models.DateTimeField(default=timezone.now)

    revision = models.OneToOneField("Revision", PROTECT, null=True, related_name="+")
    """The current one."""
    stage = models.CharField(max_length=20, default="CREATED")
    status = models.CharField(max_length=20, choices=Status, default=Status.WAITING, db_index=True)
    health = models.CharField(max_length=20, default="ok")
    error_class = models.CharField(max_length=20, null=True)
    unassigned = models.JSONField(default=list)
    """Files that have no role yet, and so belong to no revision."""
    version = models.IntegerField(default=0)
    """Counts the changes that people have made. A page's buttons name the version that it showed."""
    uploaders = models.ManyToManyField(Person, related_name="+")
    """Those who have changed its files."""
    waiver_requests = models.JSONField(default=list)
    """Those without an answer, each with its `rule`, `reason`, `author` and `email`."""
    superseded_by = models.ForeignKey("self", PROTECT, null=True, related_name="+")

    objects = ProviderQuerySet.as_manager()

    def lock(self) -> None:
        """Reads the row again, and holds it until the transaction ends."""
        self.refresh_from_db(from_queryset=Delivery.objects.select_for_update(no_key=True))

    @property
    def period(self) -> Period:
        return Period(self.period_start, self.period_end)

    @property
    def checked(self) -> bool:
        """Whether `health` says anything."""
        return self.status not in UNCHECKED

    @property
    def overdue(self) -> bool:
        return self.status == Status.WAITING and self.due_on is not None and self.due_on < timezone.localdate()

    @property
    def needs_role(self) -> bool:
        return bool(self.unassigned) and self.status in _HELD_UP_BY_A_FILE

    @property
    def flagged(self) -> bool:
        return Delivery.objects.filter(is_flagged(), pk=self.pk).exists()

    @property
    def shown_status(self) -> str:
        """A query for many deliveries saves one for each by annotating them with `shown`."""
        stored = Delivery.objects.filter(pk=self.pk)
        return getattr(self, "shown", None) or stored.values_list(shown_status(), flat=True).get()


class Revision(models.Model):
    """Files, and what they are checked against. That can change while a required file is missing, and never after."""

    delivery = models.ForeignKey(Delivery, PROTECT, related_name="revisions")
    number = models.IntegerField()
    snapshot = models.ForeignKey(Snapshot, PROTECT, related_name="+")
    layout = models.CharField(max_length=100, default="")
    basis = models.ForeignKey(Delivery, PROTECT, null=True, related_name="+")
    """The previous period's export, if the contract reads it."""
    gap = models.BooleanField(default=False)
    """Whether the contract reads the previous period, and that had no export though this one is not the first."""
    preceded_by = models.ForeignKey(Delivery, PROTECT, null=True, related_name="+")
    """The previous period's export, if that was made after this revision had been checked as the first period."""
    files = models.JSONField(default=list)
    complete = models.BooleanField(default=False)
    created_at = models.DateTimeField(default=timezone.now)
    result = models.JSONField(null=True)
    """What the check found, as `results.index_results` keeps it."""
    totals = models.JSONField(null=True)
    """Kept by `totals.totals_of`, once it has worked them out."""
    export = models.JSONField(null=True)
    """The export report."""
    sent_back = models.JSONField(null=True)
    """The `author`, `email` and `reason` of the last time that it was sent back."""

    class Meta:
        ordering = ("-number",)
        constraints = (models.UniqueConstraint(name="numbered_once", fields=("delivery", "number")),)

    def signed(self, action: str) -> models.QuerySet:
        return self.sign_offs.filter(action=action, void=False)


class Timing(models.Model):
    """The only place in the store that holds durations."""

    revision = models.OneToOneField(Revision, PROTECT, related_name="+")
    began_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)
    stages = models.JSONField(default=dict)
    """Stage to `durationMs` and `elapsedMs`."""
    report = models.JSONField(null=True)


class SignOff(models.Model):
    revision = models.ForeignKey(Revision, PROTECT, related_name="sign_offs")
    action = models.CharField(max_length=20)
    person = models.ForeignKey(Person, PROTECT, related_name="+")
    at = models.DateTimeField(default=timezone.now)
    void = models.BooleanField(default=False)

    class Meta:
        ordering = ("id",)
        constraints = (
            models.UniqueConstraint(
                name="signed_once", fields=("revision", "action", "person"), condition=Q(void=False)
            ),
        )


class Waiver(models.Model):
    """Accepted violations of one rule. It holds in each revision of the delivery that has these very ones."""

    delivery = models.ForeignKey(Delivery, PROTECT, related_name="waivers")
    rule = models.CharField(max_length=100)
    fingerprints = models.JSONField()
    reason = models.TextField()
    person = models.ForeignKey(Person, PROTECT, related_name="+")
    at = models.DateTimeField(default=timezone.now)
    revoked = models.BooleanField(default=False)

    class Meta:
        ordering = ("id",)


class AuditLine(models.Model):
    """A line of an audit trail. The database refuses to change or delete one."""

    author = models.TextField()
    author_email = models.TextField()
    at = models.DateTimeField(default=timezone.now)
    text = models.TextField()

    class Meta:
        abstract = True
        ordering = ("id",)


class Entry(AuditLine):
    """About one delivery."""

    class Type(models.TextChoices):
        COMMENT = "COMMENT"
        INTERNAL_NOTE = "INTERNAL_NOTE"
        STATUS_CHANGE = "STATUS_CHANGE"

    delivery = models.ForeignKey(Delivery, PROTECT, related_name="entries")
    revision = models.IntegerField()
    type = models.CharField(max_length=20, choices=Type)
    stage = models.CharField(max_length=20)


class ContractEntry(AuditLine):
    """About a contract, and no single delivery."""

    contract = models.CharField(max_length=100, db_index=True)
    kind = models.CharField(max_length=20)

    @classmethod
    def record(
        cls, contract: str, kind: Literal["assignment", "reminder", "move", "download"], person: Person, text: str
    ) -> None:
        cls.objects.create(contract=contract, kind=kind, author=person.name, author_email=person.email, text=text)


class Job(models.Model):
    """A check or an export that is yet to be done. Whoever holds `token` may do it, until the lease ends."""

    revision = models.OneToOneField(Revision, PROTECT, related_name="+")
    kind = models.CharField(max_length=20)
    token = models.CharField(max_length=32, default="")
    lease_ends = models.DateTimeField(default=timezone.now)
    attempts = models.IntegerField(default=0)


class Mail(models.Model):
    """The outbox. A mail commits with the change that it tells of, and is deleted once it is sent."""

    class Kind(models.TextChoices):
        NEWS = "news"
        NOTE = "note"
        PASSWORD = "password"
        BLOCKED = "blocked"
        SENT_BACK = "sent_back"
        APPROVAL = "approval"
        OVERDUE = "overdue"
        WAIVER = "waiver"

    class State(models.TextChoices):
        QUEUED = "queued", "Will be tried again"
        UNCONFIRMED = "unconfirmed", "Not confirmed"
        FAILED = "failed", "Failed"

    person = models.ForeignKey(Person, CASCADE, related_name="+")
    kind = models.CharField(max_length=20, choices=Kind, default=Kind.NEWS)
    subject = models.TextField()
    body = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)

    # What it is about, as far as its kind has these.
    provider = models.ForeignKey(Provider, CASCADE, null=True, related_name="+")
    revision = models.ForeignKey(Revision, CASCADE, null=True, related_name="+")
    link = models.ForeignKey(PasswordLink, CASCADE, null=True, related_name="+")
    reminders = models.JSONField(default=list)

    state = models.CharField(max_length=20, choices=State, default=State.QUEUED)
    error = models.TextField(default="")
    send_at = models.DateTimeField(default=timezone.now)
    attempts = models.IntegerField(default=0)


class Submission(models.Model):
    """A form that was posted in the last minute, so that a double click acts once."""

    digest = models.CharField(max_length=64, unique=True)
    at = models.DateTimeField(default=timezone.now)
    location = models.TextField(default="")
    """Where it led. Empty while it is being handled."""


class Reminder(models.Model):
    """Marks a reminder as given, so that it is given once."""

    about = models.TextField(unique=True)
