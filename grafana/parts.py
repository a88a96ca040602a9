"""The variables, queries and kinds of panel that both dashboards are made of."""

from grafana_foundation_sdk.builders import common, dashboard, prometheus, table, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

DATASOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
SELECTED = 'namespace=~"$namespace", pod=~"$pod", process=~"$process"'
WORKLOAD_UID = "allocwatch-workload"


def board(uid: str, title: str, description: str, *, many_pods: bool) -> dashboard.Dashboard:
    """An empty dashboard with the datasource, namespace, pod and process variables."""
    others = dashboard.DashboardLink("allocwatch").type(model.DashboardLinkType.DASHBOARDS).tags(["allocwatch"])
    in_namespace = 'namespace=~"$namespace"'
    return (
        dashboard.Dashboard(title)
        .uid(uid)
        .description(description)
        .tags(["allocwatch"])
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .time("now-1h", "now")
        .refresh("30s")
        .link(others.keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(variable("namespace", "allocwatch_build_info", many=many_pods))
        .with_variable(variable("pod", f"allocwatch_build_info{{{in_namespace}}}", many=many_pods))
        .with_variable(variable("process", f'allocwatch_process_info{{{in_namespace}, pod=~"$pod"}}', many=True))
    )


def variable(label: str, series: str, *, many: bool) -> dashboard.QueryVariable:
    """A choice among a label's values. "All" also matches series that lack the label, as they do outside Kubernetes."""
    choice = (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(DATASOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.NATURAL_ASC)
    )
    if many:
        choice.multi(True).include_all(True).all_value(".*").current(model.VariableOption(text="All", value="$__all"))
    return choice


def query(expression: str, legend: str, ref_id: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(DATASOURCE).expr(expression).legend_format(legend).ref_id(ref_id)


def graph(title: str, description: str, unit: str, lines: dict[str, str], span: int = 12) -> timeseries.Panel:
    """A time series panel. `lines` maps each legend to its query, and they are named A, B, C in that order."""
    panel = (
        timeseries.Panel()
        .title(title)
        .description(description)
        .datasource(DATASOURCE)
        .unit(unit)
        .axis_soft_min(0)
        .span(span)
        .height(8)
        .show_points(options.VisibilityMode.NEVER)
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI).sort(options.SortOrder.DESCENDING))
        .legend(
            common.VizLegendOptions()
            .show_legend(True)
            .display_mode(options.LegendDisplayMode.LIST)
            .placement(options.LegendPlacement.BOTTOM)
        )
    )
    for index, (legend, expression) in enumerate(lines.items()):
        panel.with_target(query(expression, legend, chr(ord("A") + index)).range())
    return panel


def stacked(panel: timeseries.Panel) -> timeseries.Panel:
    return panel.stacking(common.StackingConfig().mode(options.StackingMode.NORMAL).group("A")).fill_opacity(70)


def listing(
    title: str, description: str, expression: str, *, column: str, unit: str, descending: bool, empty: str, span: int
) -> table.Panel:
    """A table of one instant query, sorted by its value. A `pod` column links to that pod's dashboard."""
    columns = {"excludeByName": {"Time": True}, "renameByName": {"Value": column}}
    as_text = [model.DynamicConfigValue("unit", "string"), model.DynamicConfigValue("noValue", "-")]
    pod = "var-namespace=${__data.fields.namespace}&var-pod=${__data.fields.pod}"
    url = f"/d/{WORKLOAD_UID}?${{datasource:queryparam}}&{pod}&${{__url_time_range}}"
    return (
        table.Panel()
        .title(title)
        .description(description)
        .datasource(DATASOURCE)
        .with_target(query(expression, "__auto", "A").instant().format(PromQueryFormat.TABLE))
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=columns))
        .sort_by([common.TableSortByFieldState().display_name(column).desc(descending)])
        .unit(unit)
        # Else a label that looks like a number would be shown in the value's unit, and a missing one as `empty`.
        .override_by_field_type("string", as_text)
        .override_by_name("pod", [model.DynamicConfigValue("links", [{"title": "Open this pod", "url": url}])])
        .no_value(empty)
        .span(span)
        .height(9)
    )
