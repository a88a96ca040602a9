"""The Prometheus rules, under promtool."""

import re
from pathlib import Path

import pytest
import yaml

from tests.deploy.tools import CHART, run
from tests.support.machine import ROOT

HERE = Path(__file__).parent


def rules(name):
    return [rule for group in yaml.safe_load((CHART / "rules" / name).read_text())["groups"] for rule in group["rules"]]


ALERTS = rules("alerts.yaml")


@pytest.mark.parametrize("name", ["alerts_test.yaml", "recording_test.yaml"])
def test_promtool_cases_pass(name):
    assert "SUCCESS" in run("promtool", "test", "rules", HERE / name)


def test_each_alert_has_a_firing_case_and_a_silent_one():
    tests = yaml.safe_load((HERE / "alerts_test.yaml").read_text())["tests"]
    cases = {(case["alertname"], "exp_alerts" in case) for test in tests for case in test["alert_rule_test"]}
    assert cases == {(rule["alert"], firing) for rule in ALERTS for firing in (True, False)}


@pytest.mark.parametrize("rule", ALERTS, ids=lambda rule: rule["alert"])
def test_an_alert_links_to_a_heading_in_the_docs(rule):
    page, anchor = rule["annotations"]["runbook_url"].split("#")
    headings = re.findall(r"^#+ (.*)", (ROOT / page).read_text(), re.MULTILINE)
    assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_each_rule_is_documented():
    page = (ROOT / "docs/alerts.md").read_text()
    names = [rule["alert"] for rule in ALERTS] + [rule["record"] for rule in rules("recording.yaml")]
    assert [name for name in names if f"`{name}`" not in page] == []
