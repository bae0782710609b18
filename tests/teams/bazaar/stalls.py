async def echo(task):
    return task.text
