"""The program: readies its process for signals and closed pipes, then loads the commands."""

from acrobot_jax.cli import interrupts


def main() -> None:
    with interrupts.handled_until_exit():
        from acrobot_jax.cli import pipes

        pipes.outlive_readers()  # before the commands make their consoles
        from acrobot_jax.cli import main as commands

        commands.main()


if __name__ == "__main__":
    main()
