"""Models that are fitted by mini-batch stochastic gradient descent."""
