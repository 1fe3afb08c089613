"""Whether a store can be updated in place to hold a plan."""

from typing import Any

import pandas as pd

from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.store.ledger import Ledger
from firstsight.storage.store.plans import Plan


def continues(plan: Plan, ledger: Ledger) -> bool:
    """Whether the store has the plan's layout, and its axes would only grow."""
    return ledger.layout in (layout(plan), *plan.former_layouts) and all(
        size <= plan.sizes.get(dim, -1) and labels == axis_labels(plan, dim, size)
        for dim, (size, labels) in ledger.axes.items()
    )


def layout(plan: Plan, *more: Any) -> str:
    """A fingerprint of all that must stay the same for old and new chunks to share a store."""
    arrays = {name: (plan.dtype(name).str, plan.chunks(name)) for name in plan.blocked}
    types = {str(name): _type(name, array) for name, array in plan.frame.variables.items()}
    settings = dict(plan.base_settings or plan.settings)
    # The variables of a store with no blocks, such as a model, make sense only together: never mix them.
    return fingerprint(plan.kind.name, settings, arrays, types if arrays else plan.frame, *more)


def axis_labels(plan: Plan, dim: str, size: int) -> str:
    """A fingerprint of the first `size` labels along a dimension; empty if it has none."""
    return fingerprint(plan.frame[dim].values[:size]) if dim in plan.frame.coords else ""


def table_columns(plan: Plan) -> str:
    """A fingerprint of the names, types and widths of the table's columns; empty if there is no table."""
    empty = plan.table.dataset(pd.DataFrame()).variables if plan.table else {}
    columns = [(str(name), _type(name, column), column.shape) for name, column in empty.items()]
    return fingerprint(columns) if columns else ""


def _type(name: object, variable: Any) -> str:
    """The kind of a variable's dtype as it is stored: text is "T", unless it labels a dimension."""
    return "T" if variable.dtype.kind == "O" and variable.dims != (name,) else str(variable.dtype.kind)
