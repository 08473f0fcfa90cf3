"""Union-find, with path halving."""


class DisjointSets:
    """Sets of the numbers in range(size). Each set goes by its least, which is its root."""

    def __init__(self, size: int) -> None:
        self._parents = list(range(size))

    def root(self, member: int) -> int:
        parents = self._parents
        while parents[member] != member:
            parents[member] = parents[parents[member]]
            member = parents[member]
        return member

    def join(self, first: int, second: int) -> None:
        least, other = sorted((self.root(first), self.root(second)))
        self._parents[other] = least
