"""The shop's handlers, plain and async. Both kinds use the ORM as a view would."""

from datetime import timedelta

from mysite.jobs import executor

from jobroll_executor import Run
from shop.models import Cart


@executor.handler(cron="0 4 * * *")
def expire_carts(run: Run, days: int = 7) -> str:
    count, _ = Cart.objects.filter(created_at__lt=run.scheduled_at - timedelta(days)).delete()
    return f"Deleted {count} carts"


@executor.handler(cron="0 8 * * *")
async def count_carts() -> int:
    return await Cart.objects.acount()
