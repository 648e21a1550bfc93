"""Names for tasks. Dask shows a key up to its first hyphen, and trims one that starts with no letter."""

import uuid


def unique(title: str) -> str:
    title = title.replace("-", "\N{HYPHEN}")
    return f"{'' if title[:1].isalpha() else 'node '}{title}-{uuid.uuid4().hex}"


def staged(name: str, stage: str) -> str:
    return name.replace("-", f" ({stage})-")


def shown(name: str) -> str:
    return name.partition("-")[0]
