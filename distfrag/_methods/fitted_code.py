"""The `code_` of a fitted estimator. It decodes to the fitted data, so a pickle leaves it behind."""

import copy
from typing import Generic, Protocol, Self, TypeVar


class Code(Protocol):
    @property
    def is_stored(self) -> bool:
        """Whether the code lies in a store, so that it holds only that store's path."""


C = TypeVar("C", bound=Code)


class HasFittedCode(Generic[C]):
    _code: C | None = None

    @property
    def code_(self) -> C:
        if self._code is None:
            raise AttributeError(
                f"this {type(self).__name__} has no `code_`: it is not fitted, or it came through a pickle, "
                "which leaves the fitted data behind; call `encode`"
            )
        return self._code

    def __getstate__(self) -> dict[str, object]:
        state = super().__getstate__()
        assert isinstance(state, dict)
        return state if self._code is None or self._code.is_stored else {**state, "_code": None}

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin
