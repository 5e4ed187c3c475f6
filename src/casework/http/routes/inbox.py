"""The claims that an application makes for a door of its own."""

from casework.http.answers import Changed
from casework.http.bodies import Body
from casework.http.callers import Calling
from casework.http.routing import OPERATE, Routes

routes = Routes("inbox")


class Claimed(Body):
    id: str
    scope: str = "default"


@routes.post("/inbox/release", OPERATE)
async def release(call: Calling, body: Claimed) -> Changed:
    """Frees an id that is in flight, once its handler is dead and its work did not happen."""
    return await call.shaped(call.app.inbox.release(body.id, scope=body.scope), Changed)
