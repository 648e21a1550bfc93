"""How a metric is printed. It stands apart, since a run that has nothing to do imports no library."""


def format_metric(name: str, value: float) -> str:
    if value != value:
        return "undefined"
    if name == "converged":
        return "yes" if value else "no"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
