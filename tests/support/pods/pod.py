"""A Python pod, set up as docs/services.md says. A line of its input is a request."""

import asyncio
import json
import os
import signal
import sys

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query

import fleetui
from tests.support.plain_stores import plain_store


def tell(**news):
    print(json.dumps(news), flush=True)


async def serve(store, prompt, session):
    options = ClaudeAgentOptions(
        resume=session,
        session_store=store,
        session_store_flush="eager",
        permission_mode="default",
        allowed_tools=json.loads(os.environ["ALLOWED_TOOLS"]),
    )
    try:
        async for message in query(prompt=prompt, options=options):
            if isinstance(message, ResultMessage) and not message.is_error:
                tell(answered=prompt, session=message.session_id)
    except Exception as error:
        tell(failed=prompt, error=repr(error))
    tell(ended=prompt)


async def main():
    loop, requests = asyncio.get_running_loop(), asyncio.StreamReader()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(requests), sys.stdin)
    loop.add_signal_handler(signal.SIGTERM, requests.feed_eof)
    async with plain_store(os.environ["STORE"]) as adapter:
        store = fleetui.guard(adapter, name="prod")
        tell(ready=True)
        async with asyncio.TaskGroup() as in_flight:
            async for line in requests:
                in_flight.create_task(serve(store, **json.loads(line)))
        await store.drain()


if __name__ == "__main__":
    asyncio.run(main())
