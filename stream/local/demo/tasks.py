"""Running the demo's parts side by side."""

import asyncio
from collections.abc import Coroutine


async def run_until_first_ends(*work: Coroutine, seconds: float | None = None) -> None:
    """Run until one ends or fails, or the time is up."""
    tasks = list(map(asyncio.create_task, work))
    try:
        done, _ = await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
