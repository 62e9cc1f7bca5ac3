"""Fills in the forms of a page as a browser would."""

from dataclasses import dataclass, field
from html.parser import HTMLParser

from django.test import Client


@dataclass
class Form:
    client: Client
    page: str
    action: str
    asks_first: bool
    """Whether it is folded away behind a question."""
    fields: dict = field(default_factory=dict)

    def post(self, **typed):
        return self.client.post(self.action, self.fields | typed, follow=True, HTTP_REFERER=self.page)


class _Forms(HTMLParser):
    def __init__(self, client, page):
        super().__init__()
        self.client, self.page, self.forms = client, page, []
        self.folded, self.name, self.in_textarea = False, None, False

    def handle_starttag(self, tag, pairs):
        attributes = dict(pairs)
        self.folded |= tag == "details"
        self.name, self.in_textarea = attributes.get("name", self.name), tag == "textarea"
        if tag == "form":
            self.forms.append(Form(self.client, self.page, attributes.get("action", self.page), self.folded))
        elif tag == "input" and attributes.get("type") in ("checkbox", "radio", "file"):
            if "checked" in attributes:
                self.forms[-1].fields[self.name] = attributes.get("value", "on")
        elif (tag == "input" and "name" in attributes) or "selected" in attributes:
            self.forms[-1].fields[self.name] = attributes.get("value", "")

    def handle_data(self, text):
        if self.in_textarea:
            self.forms[-1].fields[self.name] = text.strip()

    def handle_endtag(self, tag):
        self.folded &= tag != "details"
        self.in_textarea = False


def form_on(client, page, action):
    """The first form in the page's content whose address ends with `action`."""
    parser = _Forms(client, page)
    parser.feed(client.get(page).text.partition("<main")[2])
    return next(form for form in parser.forms if form.action.endswith(action))
