"""Limits that several jobs share."""

from jobroll_admin.access.principal import Principal
from jobroll_admin.api.fields import Body, Text
from jobroll_admin.api.routing import Routes
from jobroll_admin.model.spec import Concurrency, RateText, parse_pool
from jobroll_admin.services.jobs import pools
from jobroll_admin.web import context
from jobroll_executor.replies import Page, PoolRecord

routes = Routes("Pools")


class PoolSettings(Body):
    """A limit that is left out is removed."""

    concurrency: Concurrency | None = None
    """The most runs of its jobs at once."""
    rate: RateText | None = None
    """The most starts in any such period: `100/s`, `600/m` or `1000/h`."""


@routes.get("/pools")
def list_pools(who: Principal, *, app: Text | None = None) -> Page[PoolRecord]:
    """List pools, with how much each is in use."""
    return Page(pools.list_pools(context(), who, app))


@routes.put("/apps/<path:app>/pools/<path:name>")
def save_pool(who: Principal, app: Text, name: Text, body: PoolSettings) -> PoolRecord:
    """Create a pool, or replace its limits."""
    return pools.put_pool(context(), who, parse_pool({"app": app, "name": name, **vars(body)}))


@routes.delete("/apps/<path:app>/pools/<path:name>")
def delete_pool(who: Principal, app: Text, name: Text) -> None:
    """Delete a pool that no job is in."""
    pools.delete_pool(context(), who, app, name)
