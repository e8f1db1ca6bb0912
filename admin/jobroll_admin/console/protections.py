"""What a browser is told, so that no other site can use or read the console."""

from flask import Flask, Request, Response, request
from flask.sessions import SecureCookieSession, SecureCookieSessionInterface
from itsdangerous import URLSafeTimedSerializer

from jobroll_admin.access.secrets import ensure_secret
from jobroll_admin.errors import Unavailable
from jobroll_admin.web import context

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def add_headers(response: Response) -> Response:
    present = set(response.headers.keys())
    response.headers.extend([pair for pair in HEADERS.items() if pair[0] not in present])
    return response


def load_session_key(app: Flask) -> None:
    """On first use, so that the web process can start while the database is away."""
    if not app.secret_key:
        app.secret_key = context().db.write(lambda conn: ensure_secret(conn, "session_key"))


class ClusterSessions(SecureCookieSessionInterface):
    """Flask's signed cookie, with a key that all nodes share, kept to the public URL."""

    def open_session(self, app: Flask, request: Request) -> SecureCookieSession | None:
        if self.get_cookie_name(app) not in request.cookies:
            return self.session_class()
        try:
            return super().open_session(app, request)
        except Unavailable:
            # It is too early to show an error. The page's own first query will.
            return self.session_class()

    def get_signing_serializer(self, app: Flask) -> URLSafeTimedSerializer | None:
        load_session_key(app)
        return super().get_signing_serializer(app)

    def get_cookie_path(self, app: Flask) -> str:
        return request.script_root or "/"

    def get_cookie_secure(self, app: Flask) -> bool:
        return request.is_secure
