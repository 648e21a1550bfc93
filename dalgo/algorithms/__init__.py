"""The learning algorithms: a folder a family, a module an algorithm."""
