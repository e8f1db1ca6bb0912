"""Browsers, as Flask's test client."""

import re

from harness.admin import PASSWORD


def take_csrf_token(client, path):
    """From now on the client's POSTs carry the token in that page's forms."""
    page = client.get(path, follow_redirects=True)
    client.environ_base["HTTP_X_CSRFTOKEN"] = re.search('csrf_token" value="(.*?)"', page.text)[1]
    return client


def try_sign_in(client, name, password=PASSWORD, **fields):
    take_csrf_token(client, "/sign-in")
    return client.post("/sign-in", data={"username": name, "password": password, **fields})


def sign_in(client, name="admin", password=PASSWORD):
    response = try_sign_in(client, name, password)
    assert response.status_code == 303, response.text
    return take_csrf_token(client, "/account")


def is_signed_in(client):
    return client.get("/account").status_code == 200


def skip_ahead(ctx, millis):
    later = ctx.db.now() + millis + 1000
    ctx.db.clock.now = lambda: later
