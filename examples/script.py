"""A worker in one file: `python script.py`, or `jobroll worker script.py`."""

import logging

from jobroll_executor import Executor, Run

executor = Executor("billing")


@executor.handler(every=10)
def send_invoices(run: Run, currency: str = "EUR") -> str:
    customers = ["Acme", "Globex", "Initech"]
    for done, customer in enumerate(customers, start=1):
        logging.info("Invoicing %s in %s for %s", customer, currency, run.scheduled_at.date())
        run.progress(done, len(customers))
    return f"Sent {len(customers)} invoices in {currency}"


if __name__ == "__main__":
    executor.serve()
