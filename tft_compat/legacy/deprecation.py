"""One DeprecationWarning for each use of an old name, saying what replaces it."""

import contextvars
import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Callable = TypeVar("_Callable", bound=Callable[..., Any])

_inside_old_name = contextvars.ContextVar("inside_old_name", default=False)


def warn_deprecated(old: str, replacement: str, stacklevel: int = 2) -> None:
    """Warns that `old` is deprecated. As in `warnings.warn`, level 2 is the caller's caller."""
    warnings.warn(
        f"{old} is deprecated; use {replacement} instead.",
        DeprecationWarning,
        stacklevel=stacklevel + 1,
    )


def deprecated(
    replacement: str, *, calls_user_code: bool = False
) -> Callable[[_Callable], _Callable]:
    """Makes a function, or a class's constructor, warn when called.

    Args:
        replacement: What to use instead.
        calls_user_code: Whether old names used during the call are the user's, and so warn too.
    """

    def decorate(target: Any) -> Any:
        function = target.__init__ if isinstance(target, type) else target  # type: ignore[misc]

        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if not _inside_old_name.get():
                warn_deprecated(target.__name__, replacement)
            token = _inside_old_name.set(not calls_user_code)
            try:
                return function(*args, **kwargs)
            finally:
                _inside_old_name.reset(token)

        if not isinstance(target, type):
            return wrapper
        target.__init__ = wrapper  # type: ignore[misc]
        return target

    return cast(Callable[[_Callable], _Callable], decorate)
