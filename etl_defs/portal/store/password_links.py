"""The links with which people choose a password.

Whoever holds a link can sign in as its person. So each link is a row that names who made it, and
it lasts only while that person could make it again.
"""

from django.conf import settings
from django.contrib.auth.tokens import PasswordResetTokenGenerator
from django.utils.http import urlsafe_base64_decode, urlsafe_base64_encode

from etl_defs.portal.store.models import PasswordLink, Person, Role


def url(link: PasswordLink) -> str:
    """It works for three days, and until the person has chosen a password or signed in."""
    number = urlsafe_base64_encode(str(link.pk).encode())
    return f"{settings.PORTAL_URL}/password/{number}/{tokens(link).make_token(link.person)}/"


def find(encoded_number: str) -> PasswordLink | None:
    """The link that the first part of a URL names. Its token has yet to be checked."""
    try:
        number = int(urlsafe_base64_decode(encoded_number))
    except ValueError:
        return None
    return PasswordLink.objects.filter(pk=number, person__is_active=True).first()


def tokens(link: PasswordLink) -> PasswordResetTokenGenerator:
    generator = PasswordResetTokenGenerator()
    generator.key_salt = f"password-link/{link.pk}"
    return generator


def revoke_unauthorised(maker: Person) -> None:
    """Ends the links that someone made for others, and could not make now."""
    made = PasswordLink.objects.filter(maker=maker)
    if not maker.is_active or not maker.manages:
        made.delete()
    elif maker.role != Role.OWNER:
        made.filter(person__role=Role.OWNER).delete()
