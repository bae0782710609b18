"""An ordinary Python agent. The start of a message's id chooses what it does."""

import asyncio

import shoal

FILE = {"filename": "output.txt", "mediaType": "text/plain"}
OUTPUTS = {
    "tck-artifact-text": "Generated text content",
    "tck-artifact-data": {"key": "value", "count": 42},
    "tck-artifact-file-url": {"shoal/parts": [FILE | {"url": "http://127.0.0.1/output.txt"}]},
    "tck-artifact-file": {"shoal/parts": [FILE | {"raw": "dGNr"}]},
    "tck-message-response": {"shoal/message": [{"text": "Direct message response"}]},
}


async def serve(task):
    id = task.message_id
    if id.startswith("tck-input-required"):
        while (await task.ask("What else?")).startswith("TCK history"):
            pass
    elif id.startswith("tck-reject-task"):
        raise shoal.ShoalError("Not this one.", shoal.Cause.REFUSED)
    elif id.startswith("test-resubscribe"):
        await asyncio.sleep(4)
    elif id.startswith("shout"):
        loud = (await task.tool("files.read", path=task.text)).upper()
        await task.tool("files.write", path="loud.txt", text=loud)
    elif id.startswith("ask"):
        return [await task.ask("First?"), await task.ask("Second?")]
    return next((it for start, it in OUTPUTS.items() if id.startswith(start)), task.text)
