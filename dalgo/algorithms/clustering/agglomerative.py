"""AGNES: a tree of clusters, made by merging the two nearest until one is left.

Method: a minimum spanning tree for single linkage, and a chain of nearest neighbours for the others.
Distances are Euclidean. Above `max_exact_rows`, the leaves are weighted micro-clusters: their sites are
chosen on a sample that favours outlying rows, and every row then adds to its nearest. Complete and average
linkage take the root mean square distance between two micro-clusters' rows.

Guarantee: up to `max_exact_rows`, the tree is the exact one, as SciPy gives it. Beyond that it is exact
for the micro-clusters, and misses whatever is finer than they are.

Cost: 2 passes to read and profile the data, 1 to gather the rows or 3 to summarise them, and 1 to measure.
The tree takes time quadratic in its leaves. Complete and average linkage keep 8 bytes for each pair of
leaves, which is 200 MB for 5,000.
"""

from typing import Annotated, Literal

from pydantic import Field

from dalgo.algorithms.clustering.hierarchy import Hierarchical
from dalgo.algorithms.clustering.leaves import Leaves
from dalgo.numerics.linkage import Merges, matrix_merges, single_merges, ward_merges
from dalgo.numerics.matrix import Matrix
from dalgo.numerics.tiles import as_tiles


class AgglomerativeClustering(Hierarchical):
    """A tree of clusters, built from the bottom, and cut by their number or by height.

    A new row takes the cluster of its nearest leaf. Clusters are numbered from the heaviest to the lightest.
    Fitted attributes: `linkage_matrix_` (for SciPy's `dendrogram`), `children_`, `distances_`, `n_clusters_`,
    `n_leaves_`, `cluster_centers_`, `labels_`.
    """

    linkage: Annotated[
        Literal["ward", "complete", "average", "single"],
        Field(
            description="The distance between clusters: by the squared error that merging them adds, "
            "or the greatest, mean or least between their rows."
        ),
    ] = "ward"

    @property
    def _keeps_matrix(self) -> bool:
        return self.linkage in ("complete", "average")

    def _merges(self, leaves: Leaves) -> Merges:
        if self._keeps_matrix:
            return matrix_merges(leaves.distances(self._scale), leaves.weights, self.linkage == "complete")
        tiles, (count, width) = (
            as_tiles(Matrix.of(leaves.means.T), leaves.means[0], self._scale),
            leaves.means.shape,
        )
        if self.linkage == "single":
            return single_merges(tiles, count, width)
        return ward_merges(tiles, leaves.weights, width)
