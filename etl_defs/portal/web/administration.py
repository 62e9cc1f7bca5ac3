"""The pages on which owners and admins manage people, providers, the settings and undelivered mail."""

from functools import partial, wraps

from django.contrib import messages
from django.core.paginator import Paginator
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST

from etl_defs.deliveries import Period
from etl_defs.portal import mail, workspace
from etl_defs.portal.store.models import MANAGERS, Assignment, Person, Provider, Role, Workspace
from etl_defs.portal.store.snapshots import current_contracts
from etl_defs.portal.web import forms
from etl_defs.portal.web.submissions import View, digest, once, require_unchanged

_MAIL_PAGE = 50


def _for_managers(view: View) -> View:
    """Forms are handled one at a time, so that nothing changes between comparing a page's values and saving."""

    @once
    @wraps(view)
    def guarded(request: HttpRequest, **named: int) -> HttpResponse:
        request.user.require_role(MANAGERS)
        if request.method != "POST":
            return view(request, **named)
        with transaction.atomic():
            Workspace.objects.select_for_update().get()
            return view(request, **named)

    return guarded


@_for_managers
def people(request: HttpRequest) -> HttpResponse:
    form = _with_roles(
        request, forms.Invitation.from_request(request, initial={"provider": request.GET.get("provider")})
    )
    if form.submit(partial(workspace.invite, request.user)):
        _show_link(request, form.outcome)
        return redirect("people")
    everyone = sorted(Person.objects.select_related("provider"), key=lambda p: Role.values.index(p.role))
    return render(request, "portal/people.html", {"form": form, "people": everyone})


@_for_managers
def person(request: HttpRequest, number: int) -> HttpResponse:
    who = get_object_or_404(Person, pk=number)
    workspace.require_rank(request.user, who.role)
    form = _with_roles(request, forms.ChangedAccount.editing(request, _account(who)))
    if form.submit(partial(workspace.change_person, request.user, who)):
        messages.success(request, f"The changes to {who.name} are saved.")
        if form.outcome:
            _show_link(request, who)
        return redirect("people" if who != request.user or who.manages else "deliveries")
    return render(request, "portal/person.html", {"form": form, "person": who})


@_for_managers
@require_POST
def password_link(request: HttpRequest, number: int) -> HttpResponse:
    who = get_object_or_404(Person, pk=number)
    workspace.require_rank(request.user, who.role)
    require_unchanged(request, _account(who))
    workspace.reset_password(request.user, who)
    _show_link(request, who)
    return redirect("person", number)


@_for_managers
def providers(request: HttpRequest) -> HttpResponse:
    form = forms.Named.from_request(request)
    if form.submit(partial(workspace.add_provider, request.user)):
        return redirect("provider", form.outcome.pk)
    everyone = Provider.objects.prefetch_related("assignments", "people")
    return render(request, "portal/providers.html", {"form": form, "providers": everyone})


@_for_managers
def provider(request: HttpRequest, number: int) -> HttpResponse:
    """The provider's page, whose own form assigns a contract."""
    which, current = get_object_or_404(Provider, pk=number), current_contracts()
    assigned = {each.contract: each for each in which.assignments.all()}
    form = forms.NewAssignment.from_request(
        request, initial={"since": Period.around(timezone.localdate(), "month").label}
    )
    form.fields["contract"].choices = [
        (name, current.title(name)) for name in current.contracts if name not in assigned
    ]
    form.offer_layouts(contract for name, contract in current.contracts.items() if name not in assigned)
    if form.submit(partial(workspace.assign_contract, request.user, which)):
        messages.success(request, f"{which} now delivers under this contract.")
        return redirect("provider", number)
    assignments = [
        (each, current.contracts.get(name), each.context.items(), digest(_terms(each)))
        for name, each in assigned.items()
    ]
    context = {
        "provider": which,
        "assignments": assignments,
        "assign": form,
        "shown_name": digest({"name": which.name}),
    }
    return render(request, "portal/provider.html", context)


@_for_managers
@require_POST
def rename_provider(request: HttpRequest, number: int) -> HttpResponse:
    which = get_object_or_404(Provider, pk=number)
    require_unchanged(request, {"name": which.name})
    workspace.rename_provider(request.user, which, request.POST.get("name", "").replace("\0", ""))
    messages.success(request, "The name is saved.")
    return redirect("provider", number)


@_for_managers
def assignment(request: HttpRequest, number: int) -> HttpResponse:
    which = Assignment.objects.filter(pk=number).first()
    if which is None:
        return _already_ended(request)
    form, current = forms.AssignmentTerms.editing(request, _terms(which)), current_contracts()
    form.offer_layouts(contract for name, contract in current.contracts.items() if name == which.contract)
    if form.submit(partial(workspace.assign_contract, request.user, which.provider, which.contract)):
        messages.success(request, "The changes are saved. Deliveries that exist keep their layout and context values.")
        return redirect("provider", which.provider_id)
    context = {"assignment": which, "title": current.title(which.contract), "form": form}
    return render(request, "portal/assignment.html", context)


@_for_managers
@require_POST
def end_contract(request: HttpRequest, number: int) -> HttpResponse:
    which = Assignment.objects.filter(pk=number).first()
    if which is None:
        return _already_ended(request)
    require_unchanged(request, _terms(which))
    workspace.end_contract(request.user, which.provider, which.contract)
    messages.success(request, "No further deliveries are expected under that contract. The earlier ones stay.")
    return redirect("provider", which.provider_id)


@_for_managers
def configure(request: HttpRequest) -> HttpResponse:
    form = forms.Settings.editing(request, Workspace.objects.values("name", "stage_timing").get())
    if form.submit(partial(workspace.configure, request.user)):
        messages.success(request, "The settings are saved.")
        return redirect("settings")
    return render(request, "portal/settings.html", {"form": form, "current": current_contracts()})


@_for_managers
def undelivered_mail(request: HttpRequest) -> HttpResponse:
    listed = Paginator(mail.undelivered(request.user), _MAIL_PAGE).get_page(request.GET.get("page"))
    return render(request, "portal/mail.html", {"page": listed})


@_for_managers
@require_POST
def send_mail_again(request: HttpRequest, number: int) -> HttpResponse:
    mail.send_again(request.user, number)
    messages.success(request, "The mail will be sent again in a moment, unless it is no longer true.")
    return redirect("mail")


@_for_managers
@require_POST
def dismiss_mail(request: HttpRequest, number: int) -> HttpResponse:
    mail.dismiss(request.user, number)
    messages.success(request, "The mail is dismissed, and will not be sent.")
    return redirect("mail")


def _account(who: Person) -> dict[str, object]:
    return {"name": who.name, "email": who.email, "role": who.role, "provider": who.provider, "active": who.is_active}


def _already_ended(request: HttpRequest) -> HttpResponse:
    messages.error(request, "That contract has been ended, so nothing was done.")
    return redirect("providers")


def _terms(which: Assignment) -> dict[str, object]:
    contract = current_contracts().contracts.get(which.contract)
    every = contract.due.every if contract and contract.due else "month"
    return {"since": Period.around(which.since, every).label, "layout": which.layout, "context": which.context}


def _with_roles(request: HttpRequest, form: forms.Form) -> forms.Form:
    if request.user.role != Role.OWNER:
        form.fields["role"].choices = [choice for choice in Role.choices if choice[0] != Role.OWNER]
    return form


def _show_link(request: HttpRequest, who: Person) -> None:
    if mail.configured():
        messages.success(request, f"A link for choosing a password is on its way to {who.email}.")
    else:
        messages.info(request, f"Pass this link on to {who.name}. It works once, within three days.")
        messages.info(request, workspace.password_link(who), extra_tags="link")
