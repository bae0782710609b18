"""Python moves the texts, and the model only reads and writes them."""

import re

import shoal

READING = "Give the numbers of the sentences that help with any part of the question, if any do."
EDITING = "Answer every part of the question from the notes alone. Give each sentence its source."


async def list_documents(task: shoal.Task) -> list[str]:
    listing = await task.tool("library.list_directory", path=".")
    lines = listing["content"].splitlines()
    return [line.removeprefix("[FILE] ") for line in lines if line.startswith("[FILE] ")]


async def take_notes(task: shoal.Task) -> None:
    """The model picks sentences by number, so a note holds nothing that the document does not."""
    document = await task.tool("library.read_text_file", path=task.item)
    sentences = dict(enumerate(re.split(r"(?<=[.?!])\s+", document["content"].strip()), start=1))
    numbered = "\n".join(f"{number}. {it}" for number, it in sentences.items())
    schema = object_of(numbers={"type": "array", "items": {"enum": list(sentences)}})
    reply = await task.model(f"{numbered}\n\nQuestion: {task.text}", system=READING, schema=schema)
    if notes := "\n".join(it for number, it in sentences.items() if number in reply["numbers"]):
        await task.tool("files.write", path=f"notes/{task.item}", text=notes)


async def write_answer(task: shoal.Task) -> str:
    notes = {
        path.removeprefix("notes/"): await task.tool("files.read", path=path)
        for path in await task.tool("files.list", glob="notes/*")
    }
    if not notes:
        return "The documents do not say."
    board = "\n\n".join(f"Notes on {name}:\n{text}" for name, text in notes.items())
    # The schema admits no sentence without a source, and no source that nobody read.
    cited = object_of(source={"enum": list(notes)}, sentence={"type": "string"})
    schema = object_of(answer={"type": "array", "items": cited, "minItems": 1})
    reply = await task.model(f"{board}\n\nQuestion: {task.text}", system=EDITING, schema=schema)
    return "\n".join(f"{it['sentence']} [{it['source']}]" for it in reply["answer"])


def object_of(**properties: object) -> dict[str, object]:
    return {"type": "object", "properties": properties, "required": list(properties)}
