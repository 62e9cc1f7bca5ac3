"""The forms. They read what was typed; whether it is allowed is for the rules to say."""

from collections.abc import Callable, Iterable
from typing import Any, Self

from django import forms
from django.contrib.auth.password_validation import validate_password
from django.http import HttpRequest

from etl_defs.deliveries import DeliveryContract, Period
from etl_defs.errors import ConfigError
from etl_defs.portal.errors import Forbidden, Refused
from etl_defs.portal.store.models import STAGES, Provider, Role
from etl_defs.portal.web.submissions import digest, require_unchanged
from etl_defs.portal.wording import ERROR_CLASSES, humanize

PASSWORD_HELP = "At least 10 characters. A few unrelated words are easy to remember."


class Form(forms.Form):
    shown = ""
    """For a form that edits something: the digest of the values that it began with."""

    @classmethod
    def from_request(cls, request: HttpRequest, **options: Any) -> Self:
        return cls(request.POST if request.method == "POST" else None, **options)

    @classmethod
    def editing(cls, request: HttpRequest, values: dict[str, Any]) -> Self:
        """A form for changing `values`. Posting it is refused if they are no longer those that it showed."""
        if request.method == "POST":
            require_unchanged(request, values)
        form = cls.from_request(request, initial=values)
        form.shown = digest(values)
        return form

    def submit(self, action: Callable[..., Any]) -> bool:
        """If the form is valid, calls `action` with its values. A refusal becomes the form's error."""
        if not self.is_valid():
            return False
        try:
            self.outcome = action(**self.cleaned_data)
        except Forbidden:
            raise
        except Refused as refusal:
            self.add_error(None, refusal.message)
        return not self.errors


class PeriodField(forms.CharField):
    def clean(self, value: Any) -> Period | None:
        try:
            return Period.parse(text) if (text := super().clean(value)) else None
        except ConfigError as error:
            raise forms.ValidationError(error.message) from None


class ContextField(forms.CharField):
    def prepare_value(self, value: Any) -> Any:
        return "\n".join(f"{name} = {text}" for name, text in value.items()) if isinstance(value, dict) else value

    def clean(self, value: Any) -> dict[str, str]:
        pairs = [line.partition("=") for line in super().clean(value).splitlines() if line.strip()]
        if not all(name.strip().isidentifier() and equals for name, equals, _ in pairs):
            raise forms.ValidationError("Write each value on a line of its own, as name = value.")
        return {name.strip(): text.strip() for name, _, text in pairs}


class SetUp(Form):
    organisation = forms.CharField(label="Your organisation", max_length=100)
    name = forms.CharField(label="Your name", max_length=100)
    email = forms.EmailField(label="Your email address")
    password = forms.CharField(
        strip=False,
        validators=[validate_password],
        help_text=PASSWORD_HELP,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
    )


class ForgotPassword(Form):
    email = forms.EmailField(label="Email address")


class Filters(Form):
    provider = forms.ModelChoiceField(Provider.objects.all(), required=False, empty_label="All providers")
    contract = forms.ChoiceField(required=False)
    period = PeriodField(required=False, widget=forms.TextInput({"placeholder": "Any period", "size": 10}))
    stage = forms.ChoiceField(required=False, choices=[("", "Any stage"), *((s, s.title()) for s in STAGES)])
    health = forms.ChoiceField(
        required=False, choices=[("", "Any health"), ("blocked", "Blocked"), ("warning", "Warning"), ("ok", "OK")]
    )
    error_class = forms.ChoiceField(
        required=False,
        choices=[("", "Any error class"), *((name, words.label) for name, words in ERROR_CLASSES.items())],
    )


class NewDelivery(Form):
    assignment = forms.TypedChoiceField(label="Provider and contract", coerce=int)
    period = PeriodField(
        help_text="A month such as 2026-03, a quarter such as 2026-Q1, a year, or FROM..TO.",
        widget=forms.TextInput({"list": "periods", "autocomplete": "off"}),
    )

    def __init__(self, data: Any, *, labels: dict[int, str], wanted: dict[int, list[str]], **options: Any) -> None:
        """Each assignment has its label, and the context values that it wants. Each of those gets a field `$name`."""
        super().__init__(data, **options)
        self.fields["assignment"].choices = labels.items()
        for name in dict.fromkeys(name for names in wanted.values() for name in names):
            always = all(name in names for names in wanted.values())
            hint = "" if always else "Only some contracts need this."
            self.fields[f"${name}"] = forms.CharField(label=humanize(name), required=always, help_text=hint)


class Account(Form):
    name = forms.CharField(max_length=100)
    role = forms.ChoiceField(choices=Role.choices, initial=Role.PROVIDER)
    provider = forms.ModelChoiceField(
        Provider.objects.all(), required=False, empty_label="None", help_text="For the role Provider only."
    )


class Invitation(Account):
    email = forms.EmailField(label="Email address")
    field_order = ("name", "email")


class ChangedAccount(Account):
    email = forms.EmailField(
        label="Email address",
        help_text="Changing someone else's address signs them out, and they choose a new password.",
    )
    field_order = ("name", "email")
    active = forms.BooleanField(label="Can sign in", required=False, help_text="Their sign-offs and comments stay.")


class Named(Form):
    name = forms.CharField(max_length=100)


class AssignmentTerms(Form):
    since = PeriodField(label="First period", help_text="Deliveries are expected from this period on, say 2026-03.")
    layout = forms.ChoiceField(required=False, help_text="How this provider's files are written.")
    context = ContextField(
        label="Context values",
        required=False,
        widget=forms.Textarea({"rows": 2, "placeholder": "name = value"}),
        help_text="Optional. Each new delivery of the provider gets these. One on each line.",
    )

    def offer_layouts(self, contracts: Iterable[DeliveryContract]) -> None:
        """The field is left out where none of the contracts has a layout."""
        groups = [
            (contract.title or contract.name, [(each.name, each.title or each.name) for each in contract.layouts])
            for contract in contracts
            if contract.layouts
        ]
        self.fields["layout"].choices = [("", "As the contract declares it"), *groups]
        if not groups and not self.initial.get("layout"):
            del self.fields["layout"]


class NewAssignment(AssignmentTerms):
    contract = forms.ChoiceField(
        error_messages={
            "invalid_choice": "That contract is assigned already, or no longer exists. Nothing was changed."
        }
    )
    field_order = ("contract",)


class Settings(Form):
    name = forms.CharField(label="Organisation", max_length=100, help_text="Shown on every page and in invitations.")
    stage_timing = forms.BooleanField(
        label="Keep how long each stage takes",
        required=False,
        help_text="Deliveries then show the duration of Parse, Transform, Check and Export. "
        "Turning this off erases the durations that were kept.",
    )
