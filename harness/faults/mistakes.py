"""Ordinary mistakes of clients. Each must be refused, or else stored as it was meant."""

import json

from harness.waiting import wait_for

CHINESE = "账" * 50_000


def find_dropped(admin, stub):
    """The mistakes that were answered with code 200 and then dropped or garbled, and all tried.

    `stub` is registered, and leaves its runs open.
    """
    outcomes = {
        name: _registers(admin, *case) for name, case in _registrations(stub.address).items()
    }
    job = {"app": stub.app, "name": "mistakes", "handler": "work", "overlap": "allow"}
    job_id = admin.post("/jobs", job)["id"]
    for name, (body, state, message) in CALLBACKS.items():
        [run_id] = admin.post(f"/jobs/{job_id}/trigger")["runs"]
        wait_for(lambda run_id=run_id: run_id in stub.open)
        accepted = _send(admin, "callback", body.replace("ID", str(run_id)))
        run = admin.get(f"/runs/{run_id}")
        outcomes[name] = not accepted or (run["state"] == state and message in run["message"])
    return [name for name, is_sound in outcomes.items() if not is_sound], list(outcomes)


def _send(admin, call, body):
    return admin.xxl(call, data=body.encode())["code"] == 200


def _registers(admin, call, body, app, address):
    if not _send(admin, call, body):
        return True
    listed = [each["address"] for each in admin.get("/registry")["apps"].get(app, [])]
    return (address in listed) == ("Remove" not in call)


def _registrations(url):
    """By name: the call, its body, and the app and address that were meant."""

    def case(app, address=url, *, call="registry", text="{}", **changes):
        fields = {"registryGroup": "EXECUTOR", "registryKey": app, "registryValue": address}
        body = text.format(json.dumps(fields | changes, ensure_ascii=False))
        return call, body, str(app).strip(), str(address).strip()

    return {
        "spaces around the app": case(" spaced "),
        "an app that differs only in case": case("Spaced"),
        "a line end after the address": case("line-end", f"{url}\r\n"),
        "spaces in a removal": case("line-end ", f" {url}", call="registryRemove"),
        "a Chinese app name": case("结算"),
        "an emoji in the app name": case("billing-💸"),
        "an overlong app name": case("a" * 300),
        "an overlong address": case("long", url + "a" * 300),
        "NUL in the app name": case("nul\0"),
        "a number as the app name": case(42),
        "a blank app name": case(" "),
        "a null address": case("null", None),
        "an address with no scheme": case("bare", url.removeprefix("http://")),
        "two addresses in one": case("two", f"{url}, {url}"),
        "the group in lower case": case("lower", registryGroup="executor"),
        "another group": case("group", registryGroup="ADMIN"),
        "an extra key": case("extra", version="1.2"),
        "a byte order mark": case("bom", text="\ufeff{}"),
        "a registration in a list": case("listed", text="[{}]"),
        "a slash after the path": case("slash", call="registry/"),
    }


def _result(message='"done"', code="200", run="ID"):
    return f'{{"logId": {run}, "logDateTim": 0, "handleCode": {code}, "handleMsg": {message}}}'


GOOD = _result()
CALLBACKS = {
    "50,000 Chinese characters": (f"[{_result(json.dumps(CHINESE))}]", "succeeded", CHINESE),
    "an emoji in the message": ("[" + _result('"💸"') + "]", "succeeded", "💸"),
    "NUL in the message": ("[" + _result(r'"\u0000done"') + "]", "succeeded", "done"),
    "half a surrogate pair": ("[" + _result(r'"done\ud83d"') + "]", "succeeded", "done"),
    "a raw line end in the message": ("[" + _result('"a\nb"') + "]", "succeeded", "a\nb"),
    "an object as the message": ("[" + _result('{"rows": 3}') + "]", "succeeded", '{"rows": 3}'),
    "a number as the message": (f"[{_result('42')}]", "succeeded", "42"),
    "a null message": (f"[{_result('null', '500')}]", "failed", ""),
    "the code as text": ("[" + _result(code='"200"') + "]", "succeeded", "done"),
    "an exit status as the code": (f"[{_result(code='1')}]", "failed", "done"),
    "a code of zero": (f"[{_result(code='0')}]", "succeeded", "done"),
    "no code": ('[{"logId": ID, "handleMsg": "done"}]', "succeeded", "done"),
    "the id as text": ("[" + _result(run='"ID"') + "]", "succeeded", "done"),
    "the id as a float": (f"[{_result(run='ID.0')}]", "succeeded", "done"),
    "a result outside a list": (GOOD, "succeeded", "done"),
    "the newest wrapper": (f'{{"callbackList": [{GOOD}]}}', "succeeded", "done"),
    "the oldest spelling": (
        '[{"logId": ID, "executeResult": {"code": 500, "msg": "oops"}}]',
        "failed",
        "oops",
    ),
    "an unknown id in the batch": (f"[{_result(run=str(2**70))}, {GOOD}]", "succeeded", "done"),
    "a null in the batch": (f"[null, {GOOD}]", "succeeded", "done"),
    "one result twice in the batch": (f"[{GOOD}, {_result(code='500')}]", "succeeded", "done"),
}
