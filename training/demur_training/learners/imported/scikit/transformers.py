"""The steps of a pipeline that come before its classifier. skl2onnx converts those not here."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import pandas as pd
import sklearn
from numpy.typing import DTypeLike, NDArray
from sklearn import preprocessing
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import get_tags

from demur.base.arrays import Flags, Floats
from demur_training.export.graph import ML_DOMAIN, OPSET, Graph, Session
from demur_training.export.torch_export import quiet
from demur_training.learners.imported.column_tracer import ColumnTracer, TensorColumn, precision
from demur_training.learners.imported.converted import refusal
from demur_training.learners.imported.graphs import ports

_ENCODERS = (preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder, preprocessing.TargetEncoder)
# From 1.8 on, it rounds its mean and scale to the precision of its input.
_STANDARD_SCALER_ROUNDS = not sklearn.__version__.startswith(("1.6.", "1.7."))
# Operators, each with its further operands.
_Arithmetic = list[tuple[Any, ...]]
_FUNCTIONS: dict[object, _Arithmetic] = {
    np.abs: [("Abs",)],
    np.exp: [("Exp",)],
    np.log: [("Log",)],
    np.log1p: [("Add", 1.0), ("Log",)],
    np.sqrt: [("Sqrt",)],
    np.square: [("Pow", 2.0)],
}


def transform(
    step: Any, inputs: Sequence[TensorColumn], columns: ColumnTracer
) -> list[TensorColumn]:
    """Add a step to the graph, and return the columns that it gives."""
    match step:
        case "drop":
            return []
        case None | "passthrough" | preprocessing.FunctionTransformer(func=None):
            return list(inputs)
        case Pipeline():
            for _, inner in step.steps:
                inputs = transform(inner, inputs, columns)
            return list(inputs)
        case ColumnTransformer() | FeatureUnion():
            return _side_by_side(step, inputs, columns)
        case SelectorMixin():
            return [inputs[index] for index in step.get_support(indices=True)]
        case SimpleImputer():
            return _impute(step, inputs, columns)
        case _ if isinstance(step, _ENCODERS):
            return encode(step, inputs, columns)
        case preprocessing.FunctionTransformer() if step.func in _FUNCTIONS:
            tensor = columns.matrix(inputs)
            for operator, *operands in _FUNCTIONS[step.func]:
                tensor = columns.graph.add(operator, tensor, *operands)
            return [TensorColumn(tensor, at, precision([each])) for at, each in enumerate(inputs)]
    arithmetic = _as_arithmetic(step, precision(inputs))
    if arithmetic is not None:
        return _calculate(arithmetic, inputs, columns)
    graph = columns.graph
    model, feeds, width = translate(step, numbers_for(step, inputs, columns), len(inputs), graph)
    output = graph.embed(model, feeds) + model.graph.output[0].name
    return columns.of(graph.cast(output, float), width)


def _side_by_side(
    step: Any, inputs: Sequence[TensorColumn], columns: ColumnTracer
) -> list[TensorColumn]:
    outputs = []
    is_union = isinstance(step, FeatureUnion)
    for name, inner, *_ in step.transformer_list if is_union else step.transformers_:
        places = range(len(inputs)) if is_union else step._transformer_to_input_indices[name]
        part = transform(inner, [inputs[at] for at in places], columns) if len(places) else []
        weight = (step.transformer_weights or {}).get(name)
        is_weighted = part and weight is not None
        outputs += _calculate([("Mul", weight)], part, columns) if is_weighted else part
    return outputs


def _as_arithmetic(step: Any, dtype: DTypeLike) -> _Arithmetic | None:
    """Follow scikit-learn's own order of operations, so that the rounding is the same."""
    match step:
        case preprocessing.StandardScaler():
            centre, scale = step.mean_ if step.with_mean else None, step.scale_
            if _STANDARD_SCALER_ROUNDS:
                centre, scale = (x if x is None else x.astype(dtype) for x in (centre, scale))
        case preprocessing.RobustScaler():
            centre, scale = step.center_, step.scale_
        case preprocessing.MaxAbsScaler() if not getattr(step, "clip", False):
            centre, scale = None, step.scale_
        case preprocessing.MinMaxScaler(clip=False):
            return [("Mul", step.scale_), ("Add", step.min_)]
        case _:
            return None
    return [each for each in (("Sub", centre), ("Div", scale)) if each[1] is not None]


def _calculate(
    arithmetic: _Arithmetic, inputs: Sequence[TensorColumn], columns: ColumnTracer
) -> list[TensorColumn]:
    graph, dtype = columns.graph, precision(inputs)
    tensor = graph.cast(columns.matrix(inputs), dtype)
    for operator, operand in arithmetic:
        # As NumPy does in place: in the wider of the two types, and then rounded.
        wider = np.result_type(dtype, operand)
        tensor = graph.add(operator, graph.cast(tensor, wider), np.asarray(operand, wider))
        tensor = graph.cast(tensor, dtype)
    return columns.of(graph.cast(tensor, float), len(inputs), dtype)


def _impute(
    imputer: Any, inputs: Sequence[TensorColumn], columns: ColumnTracer
) -> list[TensorColumn]:
    graph, mark, fills = columns.graph, imputer.missing_values, imputer.statistics_.tolist()
    dtype = precision(inputs)
    if getattr(imputer, "_fill_dtype", None) == np.float32:  # From 1.8 on, whatever comes later.
        fills = imputer.statistics_.astype(np.float32).tolist()

    def with_gaps(places: Sequence[int]) -> tuple[str, str]:
        numbers = columns.matrix([inputs[at] for at in places])
        if pd.isna(mark) or isinstance(mark, str):
            return numbers, graph.add("IsNaN", numbers)
        return numbers, graph.add("Equal", numbers, float(mark))

    # A column that was empty in training has no fill, and is dropped.
    kept = [at for at, fill in enumerate(fills) if not pd.isna(fill)]
    text = [at for at in kept if isinstance(fills[at], str)]
    outputs = {at: replace(inputs[at], imputed=(mark, fills[at])) for at in text}
    numeric = [at for at in kept if at not in outputs]
    if numeric:
        numbers, gaps = with_gaps(numeric)
        filled = graph.add("Where", gaps, np.array([fills[at] for at in numeric], float), numbers)
        outputs.update(zip(numeric, columns.of(filled, len(numeric), dtype), strict=True))
    flagged = imputer.indicator_.features_.tolist() if imputer.add_indicator else []
    if set(flagged) & set(text):
        raise refusal("a SimpleImputer with add_indicator cannot be converted for text")
    flags = []
    if flagged:
        flags = columns.of(graph.cast(with_gaps(flagged)[1], float), len(flagged), np.bool_)
    return [outputs[at] for at in kept] + flags


def encode(
    encoder: Any, inputs: Sequence[TensorColumn], columns: ColumnTracer
) -> list[TensorColumn]:
    """An encoder of categories becomes a table of what it gives for each, made by running it."""
    graph, dtype = columns.graph, getattr(encoder, "dtype", np.float64)
    [usual] = _run(encoder, 0, encoder.categories_[0][:1])
    outputs: dict[int, TensorColumn] = {}
    for position, column in enumerate(inputs):
        codes, values = columns.categories(column, encoder.categories_[position].tolist())
        table, refused = _tabulate(encoder, position, values, usual)
        if refused.any():
            graph.veto(graph.add("Gather", refused[:, None], codes))
        # An output belongs to the input that changes it. The last takes those that none does.
        changes = ~np.isclose(table, usual, rtol=0, atol=0, equal_nan=True).all(axis=0)
        is_last = position == len(inputs) - 1
        own = [at for at in range(len(usual)) if changes[at] or (is_last and at not in outputs)]
        if own:
            tensor = graph.cast(graph.add("Gather", _compact(table[:, own]), codes), float)
            outputs.update(zip(own, columns.of(tensor, len(own), dtype), strict=True))
    return [outputs[at] for at in range(len(usual))]


def dense(matrix: Any) -> Floats:
    """A sparse or dense matrix, as float64."""
    return np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix, np.float64)


def _tabulate(
    encoder: Any, position: int, values: NDArray[Any], usual: Floats
) -> tuple[Floats, Flags]:
    """Return the (values, outputs) results, and which values make the encoder raise."""
    table, refused = np.tile(usual, (len(values), 1)), np.ones(len(values), np.bool_)
    known = pd.Series(values, dtype=object).isin(encoder.categories_[position]).to_numpy()
    for rows in [np.flatnonzero(known), *np.flatnonzero(~known)[:, None]]:
        with suppress(ValueError, TypeError):
            table[rows] = _run(encoder, position, values[rows])
            refused[rows] = False
    return table, refused


def _run(encoder: Any, position: int, values: NDArray[Any]) -> Floats:
    """Vary one input, and hold each of the others at its first category."""
    frame = pd.DataFrame(
        {
            place: pd.Series(
                values.tolist() if place == position else known[:1].tolist() * len(values),
                dtype=None if known.dtype.kind in "biuf" else object,
            )
            for place, known in enumerate(encoder.categories_)
        }
    )
    with quiet():
        result = encoder.transform(
            frame.set_axis(getattr(encoder, "feature_names_in_", frame.columns), axis=1)
        )
    return dense(result)


def _compact(table: Floats) -> NDArray[Any]:
    return table.astype(np.bool_) if np.isin(table, (0, 1)).all() else table


def translate(
    step: Any, numbers: str, inputs: int, graph: Graph
) -> tuple[onnx.ModelProto, dict[str, str], int]:
    """Return skl2onnx's model of a step, its feed from `numbers`, and its last output's width.

    It is in double precision where ONNX Runtime has that for every operator.
    """
    from skl2onnx import to_onnx  # Here, as it takes seconds to load and few models need it.

    for dtype in (np.float64, np.float32):
        example = np.ones((2, inputs), dtype)
        try:
            with quiet():
                model = to_onnx(
                    step,
                    example,
                    target_opset={"": OPSET, ML_DOMAIN: 3},
                    options={id(step): {"zipmap": False}} if is_classifier(step) else None,
                )
            [port] = ports(model)
            *_, last = Session(model)({port.name: example}).values()
            return model, {port.name: graph.cast(numbers, port.dtype)}, last.size // len(example)
        except Exception as error:  # Converters raise many types.
            failure = error
    cause = str(failure).strip().partition("\n")[0].partition(". ")[0][:200]
    raise refusal(
        f"the step {type(step).__name__} cannot be converted to ONNX ({cause}); a bundle runs no "
        "Python code, so apply that step to the data and wrap the rest"
    ) from failure


def numbers_for(step: Any, inputs: Sequence[TensorColumn], columns: ColumnTracer) -> str:
    """Join a step's inputs, and veto the rows on which it would raise."""
    numbers = columns.matrix(inputs)
    if not get_tags(step).input_tags.allow_nan:
        columns.graph.veto(columns.graph.add("IsNaN", numbers))
    return numbers
