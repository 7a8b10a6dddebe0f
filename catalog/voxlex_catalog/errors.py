"""What can be wrong with a workspace."""


class WorkspaceError(Exception):
    """The workspace cannot do what was asked. The message gives the cause and the remedy."""


class DamagedError(WorkspaceError):
    """A stored result is not what its manifest says."""

    def __init__(self, path: str) -> None:
        super().__init__(path)

    def __str__(self) -> str:
        return (
            f"{self.args[0]} is missing or damaged. `voxlex verify` sets damaged results aside, "
            "and the next run computes them again."
        )
