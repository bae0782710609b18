from pathlib import Path


def charge(what):
    Path(__file__).with_name("charged.log").write_text(what)
    return what


async def act(task):
    verb, _, rest = task.text.partition(" ")
    if verb == "charge":
        return await task.step("charge", charge, rest)
    return rest.replace("colour", "color")
