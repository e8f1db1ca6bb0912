"""Serves a crontab as it is, with one job for each line.

`reader` reads the file as cron does, with `schedule` for the five time fields and `programs` for
what a line starts. `names` names the jobs, and `executor` serves them and follows the file's edits.
It accepts what either Debian's cron or cronie accepts.
"""
