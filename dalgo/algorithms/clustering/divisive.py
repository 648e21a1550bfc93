"""DIANA: a tree of clusters, made by splitting the widest until only single rows are left.

Method: Kaufman and Rousseeuw's. The row that is farthest from the rest on average founds a splinter
group, and others follow one at a time while they are nearer to it, on average, than to those left behind.
A split's height is the diameter of the cluster that it splits. Distances are Euclidean. A weighted row
moves as one. Above `max_exact_rows` the leaves are micro-clusters, as in `agglomerative_clustering`.

Guarantee: up to `max_exact_rows`, the tree is the exact one. Beyond that it is exact for the
micro-clusters, and misses whatever is finer than they are.

Cost: 2 passes to read and profile the data, 1 to gather the rows or 3 to summarise them, and 1 to measure.
The tree keeps 8 bytes for each pair of leaves, which is 200 MB for 5,000, and as a rule takes time
quadratic in their number.
"""

from dalgo.algorithms.clustering.hierarchy import Hierarchical
from dalgo.algorithms.clustering.leaves import Leaves
from dalgo.numerics.linkage import Merges
from dalgo.numerics.splinters import splinter_merges


class DivisiveClustering(Hierarchical):
    """A tree of clusters, built from the top, and cut by their number or by their diameter.

    A new row takes the cluster of its nearest leaf. Clusters are numbered from the heaviest to the lightest.
    Fitted attributes: `linkage_matrix_` (for SciPy's `dendrogram`), `children_`, `distances_`, `n_clusters_`,
    `n_leaves_`, `cluster_centers_`, `labels_`.
    """

    def _merges(self, leaves: Leaves) -> Merges:
        return splinter_merges(leaves.distances(self._scale), leaves.weights)
