"""Claims, with FastAPI and SQLAlchemy. The server runs a worker too.

export STRIPE_API=...    # as `python fake_stripe.py` prints it
uvicorn api:api
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

import stripe
from fastapi import FastAPI, Header, HTTPException
from payments import Payout, assess, router, stripe_client, transfer
from pydantic import BaseModel, PositiveInt
from sqlalchemy import ForeignKey, select
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from casework import App, Change, Context, Denied
from casework.integrations.sqlalchemy import Database


class Base(DeclarativeBase):
    pass


class Claim(Base):
    __tablename__ = "claims"
    id: Mapped[int] = mapped_column(primary_key=True)
    account: Mapped[str]
    cents: Mapped[int]


class Booking(Base):
    __tablename__ = "bookings"
    id: Mapped[int] = mapped_column(primary_key=True)
    claim_id: Mapped[int] = mapped_column(ForeignKey("claims.id"))
    transfer: Mapped[str]


class Notice(Base):
    __tablename__ = "notices"
    id: Mapped[int] = mapped_column(primary_key=True)
    task_id: Mapped[str]
    text: Mapped[str]


engine = create_async_engine(os.environ.get("CLAIMS_DB", "sqlite+aiosqlite:///claims.db"))
Session = async_sessionmaker(engine)

app = App(lifespan=stripe_client)
app.include(router)
claims = Database(app, Session)


@claims.transaction
async def book(session: AsyncSession, claim: int, transfer: str) -> None:
    session.add(Booking(claim_id=claim, transfer=transfer))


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


@claims.transaction
async def post_notice(session: AsyncSession, task_id: str, text: str) -> None:
    session.add(Notice(task_id=task_id, text=text))


@app.workflow
async def notify_approvers(ctx: Context, change: Change) -> None:
    task = await ctx.tasks.get(change.id)
    await post_notice(task.id, task.summary)


app.on("task.opened", notify_approvers)


@asynccontextmanager
async def lifespan(api: FastAPI) -> AsyncIterator[None]:
    async with engine.begin() as connection:  # a real application has Alembic do this
        await connection.run_sync(Base.metadata.create_all)
    await claims.create_tables()
    async with app, app.worker():
        yield
    await engine.dispose()


api = FastAPI(lifespan=lifespan)

# Stands for the application's own login.
User = Annotated[str, Header(alias="X-User")]


class NewClaim(BaseModel):
    account: str
    cents: PositiveInt


@api.post("/claims", status_code=201)
async def file_claim(new: NewClaim, user: User) -> dict[str, int]:
    async with Session.begin() as session:
        session.add(claim := Claim(account=new.account, cents=new.cents))
        await session.flush()
        payout = Payout(claim.id, new.account, new.cents)
        await claims.start(session, pay_claim, payout, key=f"claim-{claim.id}", by=user)
        if new.cents > 10_000_000:  # whatever fails before the commit, nothing is paid
            raise HTTPException(422, "that is more than any policy covers")
    return {"id": payout.claim}


@api.get("/claims/{id}")
async def show_claim(id: int) -> dict[str, Any]:
    if (run := await app.runs.find(key=f"claim-{id}")) is None:
        raise HTTPException(404)
    async with Session() as session:
        booked = await session.scalars(select(Booking.transfer).where(Booking.claim_id == id))
        return {"progress": run.progress, "transfers": booked.all()}


@api.get("/notices")
async def list_notices() -> list[dict[str, str]]:
    """Approvers decide these tasks in casework's console."""
    async with Session() as session:
        notices = await session.scalars(select(Notice).order_by(Notice.id))
        return [{"task": each.task_id, "text": each.text} for each in notices]
