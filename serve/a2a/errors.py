"""Our failures as A2A's errors. The SDK would show a caller the text of any other exception."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from a2a.server.context import ServerCallContext
from a2a.utils.errors import A2AError, InternalError, InvalidParamsError, TaskNotFoundError
from pydantic import ValidationError

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.serve.refusals import HTTP_STATUS, INTERNAL_ERROR, invalid

log = logging.getLogger(__name__)


@contextmanager
def translated(context: ServerCallContext) -> Iterator[None]:
    try:
        yield
    except A2AError:
        raise
    except ValidationError as error:
        raise InvalidParamsError(str(invalid(error.errors()))) from None
    except ShoalError as error:
        if error.cause is Cause.NOT_FOUND:
            raise TaskNotFoundError(str(error)) from None
        if status := HTTP_STATUS.get(error.cause):
            context.state["request"].scope["verdict"] = status, error.failure.retry_after
        kind = InternalError if error.failure.retry_after else InvalidParamsError
        raise kind(str(error), {"cause": error.cause.value}) from None
    except Exception:
        log.exception("An A2A request failed")
        raise InternalError(INTERNAL_ERROR) from None
