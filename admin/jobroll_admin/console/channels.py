"""Alert channels, and the alerts that cannot reach one."""

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext

from jobroll_admin.console.links import go_back, id_arg, text_arg
from jobroll_admin.console.signin import administrators_only, current_principal
from jobroll_admin.console.words import word_problem
from jobroll_admin.errors import Conflict, Invalid
from jobroll_admin.services.alerts import channels
from jobroll_admin.web import context

EXAMPLES = {
    "SMTP": "mailtos://USER:PASSWORD@smtp.example.com?from=me@example.com&to=ops@example.com",
    "Webhook": "jsons://example.com/path",
    "Slack": "https://hooks.slack.com/services/T…/B…/…",
    "DingTalk 钉钉": "dingtalk://SECRET@TOKEN",
    "WeCom 企业微信": "wecombot://KEY",
    "Feishu 飞书": "feishu://TOKEN",
}

blueprint = Blueprint("channels", __name__, url_prefix="/channels")
blueprint.before_request(administrators_only)


@blueprint.get("")
def index() -> str:
    ctx, who = context(), current_principal()
    page, stuck = channels.list_channels(ctx, who, id_arg()), channels.list_stuck(ctx, who)
    return render_template("alerts/channels.html", page=page, stuck=stuck)


@blueprint.route("/new", methods=["GET", "POST"])
def new() -> ResponseReturnValue:
    return _save(None) if request.method == "POST" else _form(None)


@blueprint.route("/<id:channel_id>", methods=["GET", "POST"])
def edit(channel_id: int) -> ResponseReturnValue:
    channel = channels.get_channel(context(), current_principal(), channel_id)
    return _save(channel) if request.method == "POST" else _form(channel)


@blueprint.post("/<id:channel_id>/test")
def test(channel_id: int) -> ResponseReturnValue:
    _report_test(channels.try_channel(context(), current_principal(), channel_id))
    return go_back(url_for("channels.index"))


@blueprint.post("/<id:channel_id>/delete")
def delete(channel_id: int) -> ResponseReturnValue:
    channels.delete_channel(context(), current_principal(), channel_id)
    return _done(gettext("The channel is deleted."))


@blueprint.post("/discard")
def discard() -> ResponseReturnValue:
    channels.discard_alerts(context(), current_principal(), request.form.get("channel", ""))
    return _done(gettext("The alerts are discarded."))


def _save(channel: channels.Channel | None) -> ResponseReturnValue:
    ctx, who, url = context(), current_principal(), request.form.get("url", "")
    try:
        if "test" in request.form:
            _test_on_screen(channel, url)
            return _form(channel)
        if channel:
            channels.set_channel_url(ctx, who, channel.id, url)
        else:
            channels.create_channel(ctx, who, request.form.get("name", ""), url)
    except (Invalid, Conflict) as error:
        return _form(channel, error)
    return _done(gettext("The channel is saved. Send it a test to be sure that it works."))


def _test_on_screen(channel: channels.Channel | None, url: str) -> None:
    ctx, who = context(), current_principal()
    if channel and not url.strip():
        _report_test(channels.try_channel(ctx, who, channel.id))
        return
    name = channel.name if channel else request.form.get("name", "")
    _report_test(channels.try_url(ctx, who, name, url))
    flash(gettext("The URL that you typed has not been saved yet."), "warning")


def _report_test(problem: str | None) -> None:
    if problem:
        text = gettext(
            "The test message was not delivered: %(problem)s", problem=word_problem(problem)
        )
        flash(text, "error")
    else:
        flash(gettext("The test message was delivered."))


def _form(
    channel: channels.Channel | None, error: Invalid | Conflict | None = None
) -> ResponseReturnValue:
    name = request.form.get("name") or text_arg("name")
    page = render_template(
        "alerts/channel.html", channel=channel, name=name, error=error, examples=EXAMPLES
    )
    return page, error.status if error else 200


def _done(message: str) -> ResponseReturnValue:
    flash(message)
    return redirect(url_for("channels.index"), 303)
