"""Draft, review and revise, three times at most. An editor then allows two more passes.

    python examples/graphs/review.py

The writer and the reviewer stand in for model calls: each sentence earns one point.
"""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from casework import App, RunFailed

app = App()  # $CASEWORK_DB, else ./casework.db
ADVICE = ["Say who pays.", "Say when.", "Say how to ask.", "Leave it as it is."]


@dataclass
class Brief:
    topic: str
    earlier: str | None = None
    advice: str | None = None


@dataclass
class Review:
    score: int
    advice: str


@app.step
async def write(brief: Brief) -> str:
    return f"{brief.earlier} {brief.advice}" if brief.earlier else f"On {brief.topic}."


@app.step
async def review(text: str) -> Review:
    score = text.count(".")
    print(f"reviewed: score {score}")
    return Review(score, ADVICE[score - 1])


@app.effect
async def post(text: str) -> str:
    return f"posted: {text}"


async def main() -> None:
    async with app, app.worker():
        await app.graphs.deploy(Path(__file__).with_name("review.yaml"))
        run = await app.start("article", {"topic": "refunds"})
        try:
            await run.result()
        except RunFailed as failed:
            print(f"{failed.error}: {failed.message}")
            run = await app.graphs.continue_run(run.id, passes=2, by="editor")
        print(await run.result())


if __name__ == "__main__":
    asyncio.run(main())
