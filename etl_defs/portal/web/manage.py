"""The pages on which owners and admins manage people, providers and the settings."""

from collections.abc import Callable
from functools import partial, wraps

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST

from etl_defs.deliveries import Period
from etl_defs.portal import mail, workspace
from etl_defs.portal.models import MANAGERS, Person, Provider, Role, Workspace
from etl_defs.portal.refusal import require_role
from etl_defs.portal.snapshots import current_contracts
from etl_defs.portal.web import forms

View = Callable[..., HttpResponse]


def _for_managers(view: View) -> View:
    @wraps(view)
    def guarded(request: HttpRequest, **named: int) -> HttpResponse:
        require_role(request.user, MANAGERS)
        return view(request, **named)

    return guarded


@_for_managers
def people(request: HttpRequest) -> HttpResponse:
    form = _account_form(request, forms.Invitation, provider=request.GET.get("provider"))
    if form.attempt(partial(workspace.invite, request.user)):
        _tell_link(request, form.outcome)
        return redirect("people")
    everyone = sorted(Person.objects.select_related("provider"), key=lambda p: Role.values.index(p.role))
    return render(request, "portal/people.html", {"form": form, "people": everyone})


@_for_managers
def person(request: HttpRequest, number: int) -> HttpResponse:
    who = get_object_or_404(Person, pk=number)
    workspace.require_rank(request.user, who.role)
    now = {"name": who.name, "role": who.role, "provider": who.provider, "active": who.is_active}
    form = _account_form(request, forms.ChangedAccount, **now)
    if form.attempt(partial(workspace.change_person, request.user, who)):
        messages.success(request, f"The changes to {who.name} are saved.")
        return redirect("people" if who != request.user or who.manages else "deliveries")
    return render(request, "portal/person.html", {"form": form, "person": who})


@_for_managers
@require_POST
def password_link(request: HttpRequest, number: int) -> HttpResponse:
    who = get_object_or_404(Person, pk=number)
    workspace.reset_password(request.user, who)
    _tell_link(request, who)
    return redirect("person", number)


@_for_managers
def providers(request: HttpRequest) -> HttpResponse:
    form = forms.Named.of(request)
    if form.attempt(partial(workspace.add_provider, request.user)):
        return redirect("provider", form.outcome.pk)
    everyone = Provider.objects.prefetch_related("assignments", "people")
    return render(request, "portal/providers.html", {"form": form, "providers": everyone})


@_for_managers
def provider(request: HttpRequest, number: int) -> HttpResponse:
    which = get_object_or_404(Provider, pk=number)
    form = forms.Named.of(request, initial={"name": which.name})
    if form.attempt(partial(workspace.rename_provider, request.user, which)):
        messages.success(request, "The name is saved.")
        return redirect("provider", number)
    this_month = Period.around(timezone.localdate(), "month")
    return _provider_page(request, number, form, forms.ContractAssignment(initial={"since": this_month.label}))


@_for_managers
@require_POST
def assign_contract(request: HttpRequest, number: int) -> HttpResponse:
    which = get_object_or_404(Provider, pk=number)
    form = _with_contracts(forms.ContractAssignment.of(request))
    if form.attempt(partial(workspace.assign_contract, request.user, which)):
        messages.success(request, f"{which} now delivers under this contract.")
        return redirect("provider", number)
    return _provider_page(request, number, forms.Named(initial={"name": which.name}), form)


@_for_managers
@require_POST
def end_contract(request: HttpRequest, number: int) -> HttpResponse:
    workspace.end_contract(request.user, get_object_or_404(Provider, pk=number), request.POST.get("contract", ""))
    messages.success(request, "No further deliveries are expected under that contract. The earlier ones stay.")
    return redirect("provider", number)


@_for_managers
def configure(request: HttpRequest) -> HttpResponse:
    form = forms.Settings.of(request, initial=Workspace.objects.values().get())
    if form.attempt(partial(workspace.configure, request.user)):
        messages.success(request, "The settings are saved.")
        return redirect("settings")
    return render(request, "portal/settings.html", {"form": form, "current": current_contracts()})


def _account_form(request: HttpRequest, kind: type[forms.Account], **initial: object) -> forms.Form:
    form = kind.of(request, initial=initial)
    if request.user.role != Role.OWNER:
        form.fields["role"].choices = [choice for choice in Role.choices if choice[0] != Role.OWNER]
    return form


def _with_contracts(form: forms.Form) -> forms.Form:
    current = current_contracts()
    form.fields["contract"].choices = [(name, current.title(name)) for name in current.contracts]
    return form


def _provider_page(request: HttpRequest, number: int, rename: forms.Form, assign: forms.Form) -> HttpResponse:
    which, current = Provider.objects.get(pk=number), current_contracts()
    context = {
        "provider": which,
        "assignments": [
            (each, current.contracts.get(each.contract), each.context.items()) for each in which.assignments.all()
        ],
        "rename": rename,
        "assign": _with_contracts(assign),
    }
    return render(request, "portal/provider.html", context)


def _tell_link(request: HttpRequest, who: Person) -> None:
    if mail.configured():
        messages.success(request, f"A link for choosing a password is on its way to {who.email}.")
    else:
        messages.info(request, f"Pass this link on to {who.name}. It works once, within three days.")
        messages.info(request, workspace.password_link(who), extra_tags="link")
