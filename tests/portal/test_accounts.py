import re
from datetime import timedelta
from pathlib import Path

import pytest
from django.contrib.auth import base_user
from django.test import Client, override_settings
from django.utils import timezone

from etl_defs.errors import ConfigError
from etl_defs.portal import settings, workspace
from etl_defs.portal.errors import Forbidden, Refused
from etl_defs.portal.store.models import Person, Provider, SignInFailure, Workspace
from etl_defs.portal.web.accounts import set_up_link
from tests.portal.forms import form_on
from tests.portal.team import CONTRACT, signed_in

PASSWORD = "three unrelated words"


@pytest.fixture(autouse=True)
def quick_hashes():
    with override_settings(PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"]):
        yield


def choose_password(link, password=PASSWORD):
    client = Client()
    form = client.get(link, follow=True)
    return client.post(form.request["PATH_INFO"], {"new_password1": password, "new_password2": password}, follow=True)


def sign_in(email, password):
    return Client().post("/sign-in/", {"username": email, "password": password}, follow=True).text


def works(link):
    return "Choose a password</h1>" in Client().get(link, follow=True).text


def link_by(manager, person):
    workspace.reset_password(manager, person)
    return workspace.password_link(person)


def edit(manager, person, **typed):
    page = f"/people/{person.pk}/"
    return form_on(signed_in(manager), page, page).post(**typed)


def test_the_set_up_link_makes_one_owner(store):
    link = set_up_link()
    form = {"organisation": "Fund", "name": "First", "email": "First@Example.org", "password": PASSWORD}
    assert "too common" in Client().post(link, {**form, "password": "password123"}).text
    assert Client().post(link.replace("set-up/", "set-up/x"), form).status_code == 404
    assert "Three steps to the first delivery" in Client().post(link, form, follow=True).text
    assert Client().post(link, {**form, "email": "second@example.org"}).status_code == 404
    assert list(Person.objects.values_list("email", "role")) == [("first@example.org", "owner")]
    assert "Sign out" in sign_in("FIRST@example.org", PASSWORD)


def test_a_manager_adds_a_provider_with_its_contract_and_its_people(team):
    admin = signed_in(team.admin)
    url = admin.post("/providers/", {"name": "Östlich & Co"}).url
    assert "already a provider" in admin.post("/providers/", {"name": "östlich co"}).text
    admin.post(url, {"contract": CONTRACT, "since": "2026-03", "context": "rate = 7"})
    east = Provider.objects.get(slug="östlich-co")
    assert east.assignments.get().context == {"rate": "7"}

    invitation = {"name": "New", "email": "new@example.org", "role": "provider"}
    assert "Choose a provider" in admin.post("/people/", invitation).text
    answer = admin.post("/people/", {**invitation, "provider": east.pk}, follow=True)
    [link] = re.findall(r'value="(http[^"]*/password/[^"]*)"', answer.text)
    assert "From Östlich &amp; Co" in choose_password(link).text
    assert "no longer works" in choose_password(link, "some other words").text

    form_on(admin, url, "end/").post()
    form_on(admin, "/settings/", "/settings/").post(name="Fund", stage_timing="on")
    assert (east.assignments.count(), Workspace.objects.get().stage_timing) == (0, True)


def test_an_admin_cannot_make_or_take_over_an_owner(team):
    with pytest.raises(Forbidden):
        workspace.change_person(team.admin, team.admin, name="x", role="owner", provider=None, active=True)
    with pytest.raises(Forbidden):
        workspace.invite(team.admin, "x@example.org", "x", "owner")
    assert signed_in(team.admin).post(f"/people/{team.owner.pk}/password-link/").status_code == 403


def test_the_last_owner_stays(team):
    with pytest.raises(Refused, match="needs an owner"):
        workspace.change_person(team.owner, team.owner, name="x", role="owner", provider=None, active=False)
    assert Person.objects.get(role="owner").is_active


def test_switching_an_account_off_ends_its_sessions_and_its_links_for_good(team):
    choose_password(workspace.password_link(team.member))
    team.member.refresh_from_db()
    looks_meanwhile, looks_later = signed_in(team.member), signed_in(team.member)
    link = link_by(team.admin, team.member)
    assert works(link)
    edit(team.admin, team.member, active="")
    assert (looks_meanwhile.get("/").status_code, works(link)) == (302, False)
    with pytest.raises(Refused, match="Switch the account on"):
        workspace.reset_password(team.admin, team.member)
    edit(team.admin, team.member, active="on")
    assert (looks_later.get("/").status_code, works(link)) == (302, False)
    assert "Sign out" in sign_in(team.member.email, PASSWORD)


@pytest.mark.parametrize("change", ["role", "provider", "email"])
def test_a_link_dies_with_what_it_was_made_for_and_stays_dead(team, change):
    link = link_by(team.admin, team.provider)
    there = {"role": {"role": "owner"}, "provider": {"provider": team.south}, "email": {"email": "x@example.org"}}
    workspace.change_person(team.owner, team.provider, **there[change])
    assert not works(link)
    back = {"role": "provider", "provider": team.north, "email": "provider@example.org"}
    assert workspace.change_person(team.owner, team.provider, **back), "who has no password gets a new link"
    assert (works(link), works(workspace.password_link(team.provider))) == (False, True)


@pytest.mark.parametrize(
    ("change", "for_a_member", "for_an_owner"),
    [
        ({"name": "Renamed"}, True, True),
        ({"role": "admin"}, True, False),
        ({"role": "approver"}, False, False),
        ({"active": False}, False, False),
    ],
)
def test_a_link_lasts_while_its_maker_could_make_it(team, change, for_a_member, for_an_owner):
    maker, owner = (workspace.invite(team.owner, f"{name}@example.org", name, "owner") for name in ("maker", "other"))
    made = [link_by(maker, team.member), link_by(maker, owner), link_by(team.admin, team.member)]
    workspace.change_person(team.owner, maker, **change)
    workspace.change_person(team.owner, maker, role="owner", active=True)
    assert list(map(works, made)) == [for_a_member, for_an_owner, True]


def test_a_link_that_is_already_open_dies_too(team):
    client = Client()
    form = client.get(link_by(team.admin, team.member), follow=True).request["PATH_INFO"]
    workspace.change_person(team.owner, team.admin, active=False)
    assert "no longer works" in client.post(form, {"new_password1": PASSWORD, "new_password2": PASSWORD}).text


def test_a_token_fits_only_its_own_link(team):
    dead = link_by(team.admin, team.member)
    workspace.change_person(team.owner, team.admin, active=False)
    alive = link_by(team.owner, team.member)
    assert not works(f"{alive.rsplit('/', 2)[0]}/{dead.split('/')[-2]}/")
    assert not works("/password/OTk5OTk5OTk5OTk5OTk5OTk5OTk5OTk5/x/")


def test_choosing_a_password_undoes_no_switch_off_that_came_meanwhile(team, monkeypatch):
    make_password = base_user.make_password

    def slowly(password):
        workspace.change_person(team.owner, team.member, active=False)
        return make_password(password)

    monkeypatch.setattr(base_user, "make_password", slowly)
    assert "Sign out" not in choose_password(workspace.password_link(team.member)).text
    assert not Person.objects.get(pk=team.member.pk).is_active


def test_correcting_an_address_shuts_out_whoever_reads_the_mistyped_one(team):
    outsider = choose_password(workspace.password_link(team.member)).client
    assert "already has an account" in edit(team.admin, team.member, email="Owner@example.org").text
    answer = edit(team.admin, team.member, email="Right@example.org")
    assert outsider.get("/").status_code == 302
    assert "is wrong" in sign_in("right@example.org", PASSWORD)
    [link] = re.findall(r'value="(http[^"]*/password/[^"]*)"', answer.text)
    assert "right@example.org" in choose_password(link).text


def test_correcting_ones_own_address_keeps_the_password(team):
    choose_password(workspace.password_link(team.owner))
    team.owner.refresh_from_db()
    assert "are saved" in edit(team.owner, team.owner, email="right@example.org").text
    assert "Sign out" in sign_in("right@example.org", PASSWORD)


@pytest.mark.parametrize("email", ["member@example.org", "nobody@example.org"])
def test_repeated_failures_are_slowed_whether_or_not_the_account_exists(team, email):
    choose_password(workspace.password_link(team.member))
    assert all("is wrong" in sign_in(email, "a guess") for _ in range(5))
    assert re.search(r"Try again in 1\d seconds", sign_in(email.upper(), PASSWORD))

    SignInFailure.objects.update(at=timezone.now() - timedelta(seconds=16))
    assert "is wrong" in sign_in(email, "a guess")
    assert re.search(r"Try again in [23]\d seconds", sign_in(email, PASSWORD))
    SignInFailure.objects.update(at=timezone.now() - timedelta(seconds=31))
    assert ("Sign out" in sign_in(email, PASSWORD)) == email.startswith("member")


def test_the_secret_is_generated_once_and_kept_private(project):
    secret = settings.django_settings()["SECRET_KEY"]
    assert (len(secret) > 50, settings.django_settings()["SECRET_KEY"]) == (True, secret)
    assert (project / "portal-data/secret").stat().st_mode & 0o077 == 0


def test_an_https_address_makes_the_cookies_secure(project, monkeypatch):
    monkeypatch.setenv("ETL_PORTAL_URL", "https://deliveries.example.org/")
    chosen = settings.django_settings()
    assert chosen["SESSION_COOKIE_SECURE"] and chosen["CSRF_COOKIE_SECURE"]
    assert chosen["CSRF_TRUSTED_ORIGINS"] == ["https://deliveries.example.org"]


@pytest.mark.parametrize("name", ["URL", "DATABASE", "SMTP", "TIME_ZONE", "WORKERS"])
def test_a_wrong_setting_is_named(project, monkeypatch, name):
    monkeypatch.setenv(f"ETL_PORTAL_{name}", "nonsense")
    with pytest.raises(ConfigError, match=f"ETL_PORTAL_{name}"):
        settings.django_settings()


def test_every_setting_is_documented():
    names = re.findall(r'_(?:variable|number)\("(\w+)"', Path(settings.__file__).read_text())
    manual = (Path(__file__).parents[2] / "docs/portal-operations.md").read_text()
    assert len(names) > 5 and not [name for name in names if f"`ETL_PORTAL_{name}`" not in manual]
