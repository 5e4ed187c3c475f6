import pytest

from support.typed import mypy_agrees

PROGRAM = """
from dataclasses import dataclass

from casework import App, Context, Observation

app = App()

@dataclass
class Film: ...

class Render:
    async def submit(self, scene: str, *, frames: int = 1) -> int: return 1
    async def observe(self, job: int) -> Observation[Film]:
        return Observation.succeeded(Film()) if job else Observation.running(after=5)
    async def cancel(self, job: int) -> None: ...

class Count:
    def submit(self, path: str) -> str: return path
    def observe(self, job: str) -> Observation[int]:
        return Observation.succeeded("many")  # error
    def cancel(self, job: str) -> None: ...

render = app.operation(Render)
count = app.operation(every=60, retries=1)(Count)

@app.workflow
async def film(ctx: Context, scene: str) -> int:
    reveal_type(await render(scene, frames=24))  # Film
    reveal_type(await count(path=scene))  # int
    await render(24)  # error
    await count()  # error
    await ctx.restart(scene)
"""


@pytest.mark.slow
def test_strict_mypy_knows_the_arguments_and_result_of_an_operation(tmp_path):
    mypy_agrees(PROGRAM, tmp_path)
