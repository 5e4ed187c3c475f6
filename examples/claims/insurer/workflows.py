"""`manage.py casework` finds the app here, by this module's name."""

import stripe
from django.core.mail import send_mail
from payments import Payout, assess, router, stripe_client, transfer

from casework import App, Change, Context, Denied
from casework.integrations.django import Database
from insurer.models import Booking

app = App(lifespan=stripe_client)
app.include(router)
claims = Database(app)


@claims.transaction
def book(claim: int, transfer: str) -> None:
    Booking.objects.create(claim_id=claim, transfer=transfer)


@app.workflow
async def pay_claim(ctx: Context, payout: Payout) -> None:
    cents = await assess(payout.cents)
    if not cents:
        ctx.progress({"stage": "below the excess"})
        return
    ctx.progress({"stage": "paying", "cents": cents})
    try:
        reference = await transfer(payout.claim, payout.account, cents)
    except (Denied, stripe.InvalidRequestError):
        ctx.progress({"stage": "refused"})
        return
    await book(payout.claim, reference)
    ctx.progress({"stage": "paid", "cents": cents})


@app.effect(idempotent="always")  # a second reminder does no harm
def mail(role: str, subject: str, task_id: str) -> None:
    send_mail(subject, f"Decide task {task_id} in the console.", None, [f"{role}@example.com"])


@app.workflow
async def notify_approvers(ctx: Context, change: Change) -> None:
    task = await ctx.tasks.get(change.id)
    for role in task.roles:
        await mail(role, task.summary, task.id)


app.on("task.opened", notify_approvers)
