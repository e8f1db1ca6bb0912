"""The project's executor. It finds each app's jobs.py.

In the folder above this one:

    python -m django migrate --settings mysite.settings
    jobroll worker mysite.jobs

Or run the jobs inside the web server: `gunicorn mysite.wsgi`.
"""

from jobroll_executor.django import DjangoExecutor

executor = DjangoExecutor("site", settings="mysite.settings")

executor.management_command("clearsessions", cron="30 3 * * *")
