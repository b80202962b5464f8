"""Print the dashboard's JSON. `make dashboard` puts it where Grafana reads it."""

import json
from typing import Any

from grafana_foundation_sdk.builders import (
    dashboard,
    heatmap,
    prometheus,
    stat,
    statetimeline,
    timeseries,
)
from grafana_foundation_sdk.builders.common import VizLegendOptions
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import BigValueColorMode
from grafana_foundation_sdk.models.dashboard import (
    DataSourceRef,
    FieldColorModeId,
    ValueMap,
    ValueMappingResult,
    VariableRefresh,
)
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = DataSourceRef(type_val="prometheus", uid="${source}")
SHARE = "percentunit"
PREDICTING = "/predict|/v2/.*/infer"
# From best to worst, with their colours.
STATES = {"holding": "green", "unwatched": "gray", "tightened": "orange", "broken": "red"}


def series(name: str, **labels: str) -> str:
    matchers = ",".join(
        f'{key}{"=~" if "|" in value else "="}"{value}"'
        for key, value in {"job": "$job", **labels}.items()
    )
    return f"demur_{name}{{{matchers}}}"


def rate(name: str, by: str = "", **labels: str) -> str:
    return f"sum by ({by}) (rate({series(name, **labels)}[$__rate_interval]))"


def level(name: str, **labels: str) -> str:
    """The comparison drops NaN, which stands for unknown."""
    return f"max({series(name, **labels)} > -Inf)"


def quantile(q: float, name: str, **labels: str) -> str:
    return f"histogram_quantile({q}, {rate(f'{name}_bucket', 'le', **labels)})"


def panel(builder: Any, title: str, text: str, width: int, height: int) -> Any:
    return builder.title(title).description(text).datasource(SOURCE).span(width).height(height)


def figure(title: str, text: str, unit: str, query: str) -> Any:
    plain = dashboard.FieldColor().mode(FieldColorModeId.FIXED).fixed_color("text")
    target = prometheus.Dataquery().expr(query).ref_id("A").instant()
    built = panel(stat.Panel(), title, text, 4, 4).unit(unit).color_scheme(plain)
    return built.no_value("unknown").with_target(target)


def lines(title: str, text: str, unit: str, queries: dict[str, str]) -> Any:
    built = panel(timeseries.Panel(), title, text, 8, 8).unit(unit)
    built.legend(VizLegendOptions().show_legend(True))
    for reference, (legend, query) in zip("ABCDEFG", queries.items(), strict=False):
        built.with_target(
            prometheus.Dataquery().expr(query).legend_format(legend).ref_id(reference)
        )
    return built


def heat(title: str, name: str) -> Any:
    query = prometheus.Dataquery().expr(rate(f"{name}_bucket", "le")).ref_id("A")
    colours = heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("Blues")
    built = panel(heatmap.Panel(), title, "Decisions a second, by bucket.", 8, 8)
    built.color(colours.steps(32).exponent(0.5))
    return built.with_target(query.format(PromQueryFormat.HEATMAP).legend_format("{{le}}"))


DECISIONS = rate("predictions_total")
ANSWERS = rate("predictions_total", outcome="answered")
COVERAGE = f"{ANSWERS} / {DECISIONS}"
EXPECTED_ERROR = f"{rate('expected_errors_total')} / {ANSWERS}"
DRIFT = "The most by which any threshold's coverage has moved since calibration."
HELD_BACK = "The share of inputs that the guard refers beyond the certified rule."
AUDITED = "From labelled audits under the policy in force. Unknown while any is overdue."


def abstentions(by: str) -> str:
    return f"{rate('abstentions_total', by)} / scalar({DECISIONS})"


def audited(estimate: str) -> str:
    return level("audited_error", scope="policy", estimate=estimate)


def audited_point(scope: str) -> str:
    """While audits are overdue, those that have labels may be the wrong answers alone."""
    point = level("audited_error", scope=scope, estimate="point")
    return f"{point} and on () {level('audits', scope=scope, state='overdue')} == 0"


def promise_state(builder: Any, title: str, width: int, height: int) -> Any:
    """Grafana colours numbers, so each state has one. Where replicas differ, the worst shows."""
    names = {"0": ValueMappingResult(text="no rate is promised", color="gray")}
    terms = []
    for number, (state, colour) in enumerate(STATES.items(), start=1):
        names[str(number)] = ValueMappingResult(text=state, color=colour)
        terms.append(f"{number} * {series('promise_state', state=state)}")
    query = prometheus.Dataquery().expr(f"max({' or '.join(terms)})").legend_format("promise")
    if isinstance(builder, stat.Panel):
        query.instant()
    built = panel(builder, title, "`demur policy` says why, and what to do.", width, height)
    # Under the default scheme of thresholds, a timeline would show their ranges as its states.
    built.color_scheme(dashboard.FieldColor().mode(FieldColorModeId.FIXED).fixed_color("gray"))
    return built.mappings([ValueMap(options=names)]).with_target(query.ref_id("A"))


def against_limit(title: str, target: str) -> Any:
    def by_label(name: str, **labels: str) -> str:
        return f"max by (class) ({series(name, target=target, **labels)} > -Inf)"

    queries = {
        "{{class}} limit": by_label("promise_limit"),
        "{{class}} audited": by_label("promise_audited", estimate="point"),
        "{{class}} lower": by_label("promise_audited", estimate="lower"),
        "{{class}} upper": by_label("promise_audited", estimate="upper"),
    }
    text = f"From recent labels, with the 95% interval. Empty unless the policy names {target}."
    return lines(title, text, SHARE, queries)


def by_class(title: str, outcome: str, bound: str = "") -> Any:
    shares = f"max by (class) ({series('audited_class_share', outcome=outcome)})"
    worst = f"{'bottomk' if outcome == 'right' else 'topk'}(10, {shares})"
    queries = {"{{class}}": worst}
    if bound:
        queries["{{class}}, bound"] = f"{bound} and on (class) {worst}"
    text = "Shares of the ten classes that fare worst, from the labels of audits and referrals."
    return lines(title, text, SHARE, queries)


ROWS = {
    "Is the promise kept?": [
        promise_state(stat.Panel().color_mode(BigValueColorMode.BACKGROUND), "Promise", 8, 4),
        figure(
            "Certified", "", "dateTimeFromNow", f"1000 * {level('certified_timestamp_seconds')}"
        ),
        figure("Certified on", "Labelled cases.", "locale", level("certified_cases")),
        figure("Held back", HELD_BACK, SHARE, level("promise_held_back")),
        figure("Audit rate", "The guard raises it as coverage falls.", SHARE, level("audit_rate")),
        against_limit("Error against its limit", "max_error"),
        against_limit("Misses against their limits", "max_miss"),
        promise_state(statetimeline.Panel(), "State over time", 8, 8),
    ],
    "Now": [
        figure("Coverage", "The share answered.", SHARE, f"{COVERAGE} >= 0"),
        figure("Target", "The coverage asked for or expected.", SHARE, level("coverage_target")),
        figure("Audited error", AUDITED, SHARE, audited_point("policy")),
        figure("Error bound", "From calibration.", SHARE, level("error_bound")),
        figure("Drift", DRIFT, "none", level("drift")),
        figure("Policy version", "See GET /policy/history.", "none", level("policy_version")),
    ],
    "How much is answered?": [
        lines(
            "Coverage against target",
            "The fixed threshold's line parts from coverage under an adaptive policy.",
            SHARE,
            {
                "coverage": COVERAGE,
                "target": level("coverage_target"),
                "fixed threshold": f"{rate('fixed_threshold_answers_total')} / {DECISIONS}",
            },
        ),
        lines("Abstentions by reason", "", SHARE, {"{{reason}}": abstentions("reason")}),
        lines(
            "Abstentions by class",
            "The ten best candidates that are referred most, as shares of all decisions.",
            SHARE,
            {"{{class}}": f"topk(10, {abstentions('class')})"},
        ),
    ],
    "How often are the answers wrong?": [
        lines(
            "Error",
            "The model's own guess is no measurement: on changed traffic it can be far too low.",
            SHARE,
            {
                "audited": audited_point("policy"),
                "audited, lower": audited("lower"),
                "audited, upper": audited("upper"),
                "audited, last day": audited_point("day"),
                "the model's own guess": EXPECTED_ERROR,
                "bound": level("error_bound"),
            },
        ),
        lines(
            "Audits",
            "Under the policy in force.",
            "none",
            {"{{state}}": f"max by (state) ({series('audits', scope='policy')})"},
        ),
        lines(
            "Threshold",
            "The highest U-Score answered. Marks show changes of policy.",
            "none",
            {"{{instance}}": series("threshold")},
        ),
    ],
    "What happens to each true class?": [
        by_class("Missed", "wrong", bound=f"max by (class) ({series('miss_bound')} > -Inf)"),
        by_class("Referred", "referred"),
        by_class("Answered rightly", "right"),
    ],
    "Are the reviewers keeping up?": [
        lines("Backlog", "Referrals and audits.", "none", {"waiting": level("review_backlog")}),
        lines("Longest wait", "", "s", {"oldest case": level("review_backlog_age_seconds")}),
        lines(
            "Cases that got no label",
            "In all. Lost cases could not be stored, and expired ones waited too long.",
            "none",
            {"lost": level("cases_lost"), "expired": level("cases_expired")},
        ),
    ],
    "Has the traffic changed?": [
        lines(
            "Drift and warnings",
            f"{DRIFT} The console names the fields whose warnings have risen.",
            "none",
            {
                "drift": level("drift"),
                "beyond chance": f"{level('drift')} and {level('has_drifted')} == 1",
                "fields with risen warnings": level("risen_warnings"),
            },
        ),
        heat("U-Score", "u_score"),
        heat("MC-dropout variance", "mc_variance"),
    ],
    "Is it keeping up?": [
        lines("Decisions", "", "ops", {"{{outcome}}": rate("predictions_total", "outcome")}),
        lines(
            "Latency",
            "Of requests for predictions, refusals aside.",
            "s",
            {
                name: quantile(q, "request_duration_seconds", route=PREDICTING, status="200")
                for name, q in (("median", 0.5), ("p99", 0.99))
            },
        ),
        lines(
            "Batch size",
            "",
            "none",
            {"mean": f"{rate('batch_size_sum')} / {rate('batch_size_count')}"},
        ),
        lines("Queue", "Inputs not yet scored.", "none", {"{{instance}}": series("queue_length")}),
        lines("Refusals", "", "ops", {"{{code}}": rate("errors_total", "code")}),
        lines(
            "Decision log",
            "",
            "none",
            {
                "database up": f"min({series('database_up')})",
                "kept inputs full": level("kept_inputs_full"),
                "dropped a second": rate("decisions_dropped_total"),
            },
        ),
    ],
}


def build() -> dashboard.Dashboard:
    services = (
        dashboard.QueryVariable("job")
        .label("Service")
        .datasource(SOURCE)
        .query("label_values(demur_model_info, job)")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
    )
    changes = (
        dashboard.AnnotationQuery()
        .name("Policy changes")
        .datasource(SOURCE)
        .enable(True)
        .icon_color("orange")
        .expr(f"max(changes({series('policy_version')}[$__rate_interval])) > 0")
    )
    board = (
        dashboard.Dashboard("Demur")
        .uid("demur")
        .refresh("5s")
        .time("now-30m", "now")
        .with_variable(dashboard.DatasourceVariable("source").label("Source").type("prometheus"))
        .with_variable(services)
        .annotation(changes)
    )
    for title, panels in ROWS.items():
        board.with_row(dashboard.Row(title))
        for each in panels:
            board.with_panel(each)
    return board


if __name__ == "__main__":
    document = json.loads(JSONEncoder().encode(build().build()))
    # Prometheus's own fields, which the builder lacks. At the default step a mark is minutes wide.
    document["annotations"]["list"][0] |= {"step": "5s", "titleFormat": "Policy changed"}
    print(json.dumps(document, sort_keys=True, indent=1))
