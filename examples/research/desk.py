"""Python moves the texts, and the model only reads and writes them."""

import shoal

READING = "Answer from the document alone, in at most two sentences. Keep its figures exact."
EDITING = "Answer the question from the notes alone, in a few sentences. Give each its source."


async def list_documents(task: shoal.Task) -> list[str]:
    listing = await task.tool("library.list_directory", path=".")
    lines = listing["content"].splitlines()
    return [line.removeprefix("[FILE] ") for line in lines if line.startswith("[FILE] ")]


async def take_notes(task: shoal.Task) -> None:
    name, question = task.item["document"], task.item["question"]
    document = await task.tool("library.read_text_file", path=name)
    notes = await task.model(f"{document['content']}\n\nQuestion: {question}", system=READING)
    await task.tool("files.write", path=f"notes/{name}", text=notes)


async def write_answer(task: shoal.Task) -> str:
    notes = {
        path.removeprefix("notes/"): await task.tool("files.read", path=path)
        for path in await task.tool("files.list", glob="notes/*")
    }
    board = "\n\n".join(f"Notes on {name}:\n{text}" for name, text in notes.items())
    # The schema admits no sentence without a source, and no source that nobody read.
    cited = object_of(source={"enum": list(notes)}, sentence={"type": "string"})
    schema = object_of(answer={"type": "array", "items": cited, "minItems": 1})
    reply = await task.model(f"{board}\n\nQuestion: {task.text}", system=EDITING, schema=schema)
    return "\n".join(f"{it['sentence']} [{it['source']}]" for it in reply["answer"])


def object_of(**properties: object) -> dict[str, object]:
    return {"type": "object", "properties": properties, "required": list(properties)}
