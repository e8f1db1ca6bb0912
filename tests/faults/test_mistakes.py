from harness.faults.mistakes import find_dropped


def test_no_ordinary_mistake_is_acknowledged_and_then_dropped(make_admin, make_stub, server):
    # Of the three databases, PostgreSQL refuses the most.
    admin = make_admin(database_url=server("postgres").create_database()).start()
    dropped, tried = find_dropped(admin, make_stub(admin, auto=False).register())
    assert (dropped, len(tried)) == ([], 40)
