"""Paying a claim through Stripe. It knows no app, so both applications can include it."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import stripe

from casework import App, Approval, Rate, Router, current_call

EXCESS_CENTS = 5_000
LARGE_CENTS = 100_000

router = Router()


@dataclass
class Payout:
    claim: int
    account: str
    cents: int


@asynccontextmanager
async def stripe_client(app: App) -> AsyncIterator[stripe.StripeClient]:
    yield stripe.StripeClient(
        os.environ.get("STRIPE_KEY", "sk_test_example"),
        base_addresses={"api": os.environ["STRIPE_API"]},
        max_network_retries=0,
        http_client=stripe.RequestsClient(timeout=(5, 40)),
    )


@router.step
def assess(cents: int) -> int:
    """Stands for a look at the policy."""
    return max(cents - EXCESS_CENTS, 0)


@router.effect(
    idempotent=True,
    once=lambda claim: f"claim {claim}",
    rate=Rate(5, per=1, name="stripe"),
    fails_on=stripe.InvalidRequestError,
    retry_on=(stripe.RateLimitError, stripe.APIConnectionError),
    approval=Approval(
        roles=["finance"],
        count=2,
        when=lambda cents: cents >= LARGE_CENTS,
        summary=lambda claim: f"Pay claim {claim}?",
        evidence=lambda cents: {"claimed": cents + EXCESS_CENTS, "excess": EXCESS_CENTS},
    ),
)
def transfer(claim: int, account: str, cents: int) -> str:
    call = current_call()
    client: stripe.StripeClient = call.state
    made = client.v1.transfers.create(
        {"amount": cents, "currency": "eur", "destination": account},
        {"idempotency_key": call.key},
    )
    call.link(made.id)
    return made.id
