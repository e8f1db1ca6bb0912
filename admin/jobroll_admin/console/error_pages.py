"""What a person sees when a request is refused or goes wrong."""

from flask import Flask, flash, make_response, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext
from flask_wtf.csrf import CSRFError
from werkzeug.exceptions import HTTPException

from jobroll_admin.console.links import go_back, referring_page
from jobroll_admin.console.words import word_refusal
from jobroll_admin.errors import Conflict, Invalid, Refusal, TooMany, Unavailable


def init_error_pages(app: Flask) -> None:
    app.register_error_handler(Refusal, _refused)
    app.register_error_handler(Unavailable, _refused)
    app.register_error_handler(CSRFError, _out_of_date)
    app.register_error_handler(HTTPException, _failed)


def _refused(error: Refusal | Unavailable) -> ResponseReturnValue:
    message = word_refusal(error) if isinstance(error, Refusal) else str(error)
    from_button = request.method == "POST" and referring_page()
    if from_button and isinstance(error, Invalid | Conflict | TooMany):
        flash(message, "error")
        return go_back(url_for("home.index"))
    return _explain(error.status, message, stock=isinstance(error, Unavailable))


def _out_of_date(error: CSRFError) -> ResponseReturnValue:
    """The form is from an earlier session, as when its user signed in again in another tab."""
    message = gettext("This page was from an earlier session, so nothing was done. Try again.")
    if not referring_page():
        return _explain(400, message)
    flash(message, "error")
    return go_back(url_for("home.index"))


def _failed(error: HTTPException) -> ResponseReturnValue:
    # Werkzeug's stock descriptions add nothing to the page's own words.
    stock = error.description == type(error).description
    message = error.name if stock else str(error.description)
    response = make_response(_explain(error.code or 500, message, stock))
    response.headers.extend(pair for pair in error.get_headers() if pair[0] != "Content-Type")
    return response


def _explain(status: int, message: str, stock: bool = False) -> ResponseReturnValue:
    if "/api/" in request.path:
        return {"error": {"message": message}}, status
    return render_template("error.html", status=status, message=not stock and message), status
