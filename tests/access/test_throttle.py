import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.admin import PASSWORD
from harness.waiting import wait_for
from jobroll_admin.errors import Refusal, TooMany
from jobroll_admin.services.accounts import passwords, sessions, throttle
from tests.access.visitors import skip_ahead


def attempt(ctx, name="admin", password="a guess", address="192.0.2.1", kind="console"):
    try:
        sessions.sign_in(ctx, name, password, address, kind)
    except Refusal as error:
        return error.status
    return 200


def test_wrong_passwords_add_up_across_nodes_and_edges_until_the_window_passes(
    ctx, make_ctx, database_url
):
    other = make_ctx(database_url=database_url)
    assert {attempt(ctx) for _ in range(5)} == {401}
    assert {attempt(other, " ADMIN", kind="xxl") for _ in range(5)} == {401}
    assert attempt(ctx, password=PASSWORD) == 429
    assert attempt(ctx, password=PASSWORD, address="192.0.2.2") == 200
    skip_ahead(ctx, throttle.WINDOW_MS)
    assert attempt(ctx, password=PASSWORD) == 200


def test_an_unknown_name_is_answered_like_a_real_one_and_never_logged(sqlite_ctx, caplog):
    assert [attempt(sqlite_ctx, "my-secret") for _ in range(11)] == [401] * 10 + [429]
    assert "192.0.2.1" in caplog.text
    assert "my-secret" not in caplog.text and "a guess" not in caplog.text


def test_spread_out_guesses_are_stopped_but_not_the_user_at_their_usual_address(
    sqlite_ctx, add_user, monkeypatch
):
    monkeypatch.setattr(throttle, "NAME_OR_ADDRESS_LIMIT", 12)
    add_user(sqlite_ctx)
    assert attempt(sqlite_ctx, "ada", PASSWORD, "192.0.2.200") == 200
    assert [attempt(sqlite_ctx, "ada", address=f"192.0.2.{n}") for n in range(13)][-2:] == [
        401,
        429,
    ]
    assert [attempt(sqlite_ctx, f"user {n}", address="192.0.2.200") for n in range(13)][-2:] == [
        401,
        429,
    ]
    assert attempt(sqlite_ctx, "ada", PASSWORD, "192.0.2.200") == 200


@pytest.mark.parametrize(
    ("one", "other"), [("2001:db8::1", "2001:DB8::ffff:2"), ("::ffff:192.0.2.1", "192.0.2.1")]
)
def test_addresses_that_one_person_holds_are_one_origin(one, other):
    assert throttle.origin_of(one) == throttle.origin_of(other) != throttle.origin_of("::1")


def test_a_burst_hashes_one_at_a_time_no_more_than_the_limit_and_turns_the_crowd_away(
    sqlite_ctx, monkeypatch
):
    go, inside, hashed, matches = threading.Event(), threading.Lock(), [], passwords.matches

    def watched(*arguments):
        assert inside.acquire(blocking=False)
        go.wait()
        hashed.append(matches(*arguments))
        inside.release()
        return hashed[-1]

    monkeypatch.setattr(passwords, "matches", watched)
    crowd = passwords.QUEUE_LIMIT + 8
    with ThreadPoolExecutor(crowd) as pool:
        tries = [pool.submit(attempt, sqlite_ctx) for _ in range(crowd)]
        try:
            wait_for(lambda: sum(each.done() for each in tries) == 8, "8 to be turned away")
        finally:
            go.set()
    statuses = [each.result() for each in tries]
    assert len(hashed) == statuses.count(401) == throttle.NAME_AND_ADDRESS_LIMIT
    assert set(statuses) == {401, TooMany.status}
