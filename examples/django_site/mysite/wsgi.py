"""The web application, with an executor in each of the server's processes."""

from django.core.wsgi import get_wsgi_application

from mysite.jobs import executor

application = get_wsgi_application()
executor.start()
