"""Signing in, passwords, and the first owner."""

import math
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.contrib.auth import login, views
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.forms import AuthenticationForm, PasswordChangeForm, SetPasswordForm
from django.contrib.messages.views import SuccessMessageMixin
from django.core import signing
from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse_lazy
from django.utils import timezone
from django.utils.crypto import constant_time_compare
from django.views.generic.edit import FormMixin

from etl_defs.portal import mail, workspace
from etl_defs.portal.store import password_links
from etl_defs.portal.store.models import PasswordLink, Person, Reminder, SignInFailure
from etl_defs.portal.web import forms
from etl_defs.portal.web.error_pages import problem

_FREE_ATTEMPTS = 5
_LONGEST_WAIT = 900


class SlowedSignIn(AuthenticationForm):
    """After five failures an address waits 15 seconds, and twice as long after each further one."""

    error_messages = AuthenticationForm.error_messages | {"invalid_login": "The email address or password is wrong."}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["username"].label = "Email address"

    def clean(self) -> dict[str, Any]:
        if self.errors:
            return self.cleaned_data
        email, now = self.cleaned_data["username"].lower()[:254], timezone.now()
        # The attempt counts before the password is looked at, so that attempts in parallel gain nothing.
        with transaction.atomic():
            SignInFailure.objects.filter(at__lt=now - timedelta(days=1)).delete()
            failures = SignInFailure.objects.select_for_update().get_or_create(email=email)[0]
            wait = min(15 * 2 ** (failures.count - _FREE_ATTEMPTS), _LONGEST_WAIT) - (now - failures.at).total_seconds()
            if failures.count >= _FREE_ATTEMPTS and wait > 0:
                raise ValidationError(f"Too many attempts have failed. Try again in {math.ceil(wait)} seconds.")
            failures.count, failures.at = failures.count + 1, now
            failures.save()
        cleaned = super().clean()
        failures.delete()
        return cleaned


class SignIn(views.LoginView):
    template_name = "portal/sign_in.html"
    form_class = SlowedSignIn
    extra_context = {"founded": Person.objects.exists}  # noqa: RUF012


class _NewPassword(FormMixin):
    success_url = reverse_lazy("deliveries")

    def get_form(self, form_class: Any = None) -> Any:
        form = super().get_form(form_class)
        form.fields["new_password1"].help_text = forms.PASSWORD_HELP
        form.fields["new_password2"].label, form.fields["new_password2"].help_text = "New password again", ""
        return form


class _SavesOnlyThePassword:
    """Saving the whole row would undo a change of role, or a switch-off, made while the password was hashed."""

    user: Person
    set_password_and_save: Callable[..., Person]

    def save(self) -> Person:
        self.set_password_and_save(self.user, "new_password1", commit=False)
        self.user.save(update_fields=["password"])
        self.user.password_links.all().delete()
        return self.user


class _ChosenPassword(_SavesOnlyThePassword, SetPasswordForm):
    pass


class _ChangedPassword(_SavesOnlyThePassword, PasswordChangeForm):
    pass


class ChoosePassword(_NewPassword, views.PasswordResetConfirmView):
    template_name = "portal/choose_password.html"
    form_class = _ChosenPassword
    post_reset_login = True

    def get_user(self, uidb64: str) -> Person | None:
        link = password_links.find(uidb64)
        if link is None:
            return None
        self.token_generator = password_links.tokens(link)
        return link.person


class ChangePassword(SuccessMessageMixin, _NewPassword, views.PasswordChangeView):
    template_name = "portal/account.html"
    form_class = _ChangedPassword
    success_message = "Your password is changed."


@login_not_required
def forgot_password(request: HttpRequest) -> HttpResponse:
    def send(email: str) -> None:
        if person := Person.objects.filter(email=email.lower(), is_active=True).first():
            five_minutes = int(timezone.now().timestamp() // 300)
            if Reminder.objects.get_or_create(about=f"password/{person.pk}/{five_minutes}")[1]:
                mail.password_link(PasswordLink.objects.create(person=person))

    form = forms.ForgotPassword.from_request(request)
    if mail.configured() and form.submit(send):
        messages.success(request, "If that address has an account, a link is on its way to it.")
        return redirect("sign-in")
    return render(request, "portal/forgot_password.html", {"form": form})


def set_up_link() -> str:
    """It works for a day, and only while the workspace has nobody in it."""
    return f"{settings.PORTAL_URL}/set-up/{signing.dumps('', salt='set-up')}/"


@login_not_required
def set_up(request: HttpRequest, token: str) -> HttpResponse:
    @transaction.atomic
    def found(organisation: str, name: str, email: str, password: str) -> None:
        owner = workspace.create_first_owner(email, name)
        owner.set_password(password)
        owner.save()
        workspace.configure(owner, name=organisation)
        login(request, owner)

    with suppress(signing.BadSignature):
        signing.loads(token, salt="set-up", max_age=timedelta(days=1))
        if not Person.objects.exists():
            form = forms.SetUp.from_request(request)
            return (
                redirect("deliveries") if form.submit(found) else render(request, "portal/set_up.html", {"form": form})
            )
    return problem(request, 404, "This link no longer works", "It was for creating the first owner, once.")


@login_not_required
def demo(request: HttpRequest, key: str) -> HttpResponse:
    """Lets whoever has the link that `etl serve --demo` printed sign in as anyone."""
    if not settings.PORTAL_DEMO_KEY or not constant_time_compare(key, settings.PORTAL_DEMO_KEY):
        raise Http404
    people = Person.objects.filter(is_active=True).select_related("provider").order_by("id")
    if request.method != "POST":
        return render(request, "portal/demo.html", {"people": people})
    login(request, get_object_or_404(people, email=request.POST.get("email", "")))
    request.session["demo_key"] = key
    return redirect("deliveries")
