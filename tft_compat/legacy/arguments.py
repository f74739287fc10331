"""Accepts the ways of passing arguments that earlier releases of tf.Transform allowed."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from tft_compat.legacy.deprecation import warn_deprecated

_Function = TypeVar("_Function", bound=Callable[..., Any])
# These came after options had become keyword-only, so they never had a position.
_NEVER_POSITIONAL = {"reserved_tokens"}


def options_by_position(*later: str) -> Callable[[_Function], _Function]:
    """Lets keyword-only options be given in order, except those that came `later`."""

    def decorate(function: _Function) -> _Function:
        parameters = inspect.signature(function).parameters.values()
        leading = sum(p.kind is not p.KEYWORD_ONLY for p in parameters)
        names = [p.name for p in parameters if p.name not in {*later, *_NEVER_POSITIONAL}][leading:]

        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if not leading < len(args) <= leading + len(names):
                return function(*args, **kwargs)
            options = dict(zip(names, args[leading:], strict=False))
            keywords = ", ".join(f"{name}=..." for name in options)
            warn_deprecated(f"Giving the options of {function.__name__} by position", keywords)
            return function(*args[:leading], **options, **kwargs)

        return cast(_Function, wrapper)

    return decorate


def always_num_quantiles(function: _Function) -> _Function:
    """Accepts `always_return_num_quantiles=True`, which is now the only behaviour."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if "always_return_num_quantiles" in kwargs:
            if not kwargs.pop("always_return_num_quantiles"):
                raise ValueError(
                    "always_return_num_quantiles=False is not supported: there are always "
                    "num_buckets - 1 boundaries, some of which may be equal."
                )
            warn_deprecated("always_return_num_quantiles", f"{function.__name__} without it")
        return function(*args, **kwargs)

    return cast(_Function, wrapper)
