import json
import os
from contextlib import closing

import psycopg2
import stripe
from flask import Flask, request

app = Flask(__name__)
SECRET = os.environ["STRIPE_WEBHOOK_SECRET"]
LIVE = os.environ.get("APP_ENV") == "production"


@app.post("/stripe/inbox")
def receive():
    body = request.get_data()
    try:
        stripe.Webhook.construct_event(body, request.headers.get("Stripe-Signature", ""), SECRET)
    except Exception:  # The error's class has moved between versions of the library.
        return "The signature is wrong.", 400
    message = json.loads(body)
    if message["type"] not in HANDLERS or message["livemode"] != LIVE:
        return "The type or the mode is wrong.", 400

    try:
        # The id and the writes commit together, so a repeat changes nothing.
        with closing(psycopg2.connect(os.environ["DATABASE_URL"])) as connection, connection, connection.cursor() as db:
            db.execute("insert into stripe_messages values (%s) on conflict do nothing", [message["id"]])
            if db.rowcount:
                HANDLERS[message["type"]](db, message, message["data"]["object"])
    except Exception as error:  # The inbox keeps this text, tries again and alerts.
        app.logger.exception(error)
        return repr(error), 500, {"Content-Type": "text/plain"}
    return ""


def payment(db, message, data):
    credits = round(sum(100 * item["months"] * item["quantity"] for item in data["items"]))
    db.execute(
        "insert into orders (payment_id, user_id, currency, amount, total, credits)"
        " select %s, id, %s, %s, %s, %s from users where id = %s",
        [data["id"], data["currency"], data["amount"], data["total"], credits, message["user"]],
    )
    if not db.rowcount:
        raise LookupError(f"No user {message['user']} for {data['id']}")


def money_back(db, message, data):
    db.execute("update orders set returned = returned + %s where payment_id = %s", [data["amount"], data["payment"]["id"]])
    if not db.rowcount:
        raise LookupError(f"No order for {data['payment']['id']}")


def subscriber(db, message, data):
    db.execute("select from users where id = %s", [message["user"]])
    if not db.rowcount and data["subscription"]:
        raise LookupError(f"No user {message['user']} for {data['subscription']['id']}")
    prices, seats = [item["price"] for item in data["items"]], sum(item["quantity"] for item in data["items"])
    # A slow request must not undo a newer one.
    db.execute(
        "update users set prices = %s, seats = %s, stripe_sequence = %s where id = %s and stripe_sequence < %s",
        [json.dumps(prices), seats, message["sequence"], message["user"], message["sequence"]],
    )


HANDLERS = {"inbox.payment": payment, "inbox.money_back": money_back, "inbox.subscriber": subscriber}
