"""Train many seeds of reinforcement-learning agents at once, replayable bit for bit.

Importing this package starts no JAX backend and changes no JAX setting.
"""

# The names of `api` load on first use: this file runs before the command line can handle Ctrl-C.
TYPE_CHECKING = False  # even `typing` takes a while to import
if TYPE_CHECKING:
    from acrobot_jax.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        _load()
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        _load()
        return list(globals())

    def _load() -> None:
        import acrobot_jax.api as api

        for name in ("__all__", *api.__all__):
            globals().setdefault(name, getattr(api, name))
