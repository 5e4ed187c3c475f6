"""An app for `casework serve`. The run's work is casework's own, so a kill leaves no doubt."""

from casework import App

app = App()


@app.workflow
async def order(ctx, number):
    await ctx.tasks.open(f"Ship order {number}?")
    return number
