"""Cron expressions, Unix and Quartz.

Reading both dialects means expanding every field to the set of values it allows, and with those
sets in hand the next match is a few lookups. So we match on them directly. A library's trigger
(APScheduler's, say) would need this same front end, would search field by field on every fire,
and could not count the matches in a range without visiting each.

`fields` and `parse` read the text, `days` and `wall_clock` match local times, and `zoned` places
those in a time zone.
"""

from jobroll_admin.model.cron.parse import CRON_LIMIT, parse_cron
from jobroll_admin.model.cron.zoned import ZonedCron

__all__ = ["CRON_LIMIT", "ZonedCron", "parse_cron"]
