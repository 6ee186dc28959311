"""The fixed order in which parts merge, so that who computes them changes no bit.

Parts are the leaves of a binary tree, in the order of their rows. Any aligned run of 2ᵏ leaves is
a subtree, which one dask task can make. What has been merged so far is one subtree for each set
bit of the number of leaves, and that is all that a checkpoint holds.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

# Finished subtrees from left to right, each as its number of leaves and its value.
Nodes = tuple[tuple[int, Any], ...]
Merge = Callable[[Any, Any], Any]


def merged(left: Any, right: Any) -> Any:
    """None is a part without rows, and plain tuples merge item by item."""
    if left is None or right is None:
        return right if left is None else left
    return tuple(map(merged, left, right)) if type(left) is tuple else left + right


class Tree(NamedTuple):
    merge: Merge = merged
    exact: bool = False  # if merging never rounds, any order serves and nothing need wait

    def pushed(self, nodes: Nodes, value: Any, leaves: int = 1) -> Nodes:
        while nodes and (self.exact or nodes[-1][0] == leaves):
            (more, left), nodes = nodes[-1], nodes[:-1]
            leaves, value = more + leaves, self.merge(left, value)
        return (*nodes, (leaves, value))

    def total(self, nodes: Nodes) -> Any:
        value = None
        for _, left in reversed(nodes):
            value = left if value is None else self.merge(left, value)
        return value

    def over(self, values: Iterable[Any]) -> Any:
        nodes: Nodes = ()
        for value in values:
            nodes = self.pushed(nodes, value)
        return self.total(nodes)


class Position(NamedTuple):
    """How far a pass has come. The splits of a portion have a tree of their own."""

    portion: int = 0
    portions: Nodes = ()
    split: int = 0
    splits: Nodes = ()

    def at(self, portion: int, tree: Tree) -> "Position":
        """With all the portions before this one finished."""
        while self.portion < portion:
            self = Position(self.portion + 1, tree.pushed(self.portions, tree.total(self.splits)))
        return self
