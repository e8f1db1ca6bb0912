"""Handlers that run in a Flask application's context.

As a process of its own: `jobroll worker flask_app`. Inside the web server: see gunicorn.conf.py.
"""

import os

from flask import Flask, current_app

from jobroll_executor import Executor

app = Flask(__name__)
app.config["CART_DAYS"] = 7

executor = Executor("shop", context=app.app_context, grace=25)


@app.get("/")
def home() -> str:
    return "Welcome to the shop"


@executor.handler(cron="*/15 * * * *")
def expire_carts() -> str:
    print(f"Expiring carts in process {os.getpid()}")
    return f"Expired the carts older than {current_app.config['CART_DAYS']} days"
