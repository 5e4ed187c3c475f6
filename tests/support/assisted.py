"""An app for an assistant to work with. `casework mcp` loads `app`."""

from decimal import Decimal

from pydantic import BaseModel

from casework import App, Approval


class Claim(BaseModel):
    order: str
    amount: Decimal


def define(app):
    @app.effect(approval=Approval(when=lambda claim, account: claim.amount > 100))
    async def pay(claim: Claim, account: str = "zq-secret") -> Decimal:
        """Pays a claim."""
        return claim.amount

    @app.workflow
    async def refund(ctx, claim: Claim) -> Decimal:
        """Refunds an order."""
        return await pay(claim, "main")

    @app.workflow
    async def payroll(ctx):
        return "salaries"

    return app


app = define(App())
print("what a module prints must not reach the client")
