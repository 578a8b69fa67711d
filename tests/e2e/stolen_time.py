"""A plugin that measures again when a test fails while the host was taking CPU time away.

A thread's clock stops while the host preempts its virtual CPU, but the sampling timer runs on and
fires when the CPU comes back. So each preemption can add a sample that the program under test
knows nothing of, and its set amounts of CPU time are then no reference. Such a test is repeated
once the host is calm, against the same bounds, and the summary names it. A failure on a calm
machine stands, and so does a crash or a sanitizer's finding on any.
"""

import os
import re
import time
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

DISTURBED_MS = 20  # Two ticks of /proc/stat: one can be the rounding of next to nothing.
ATTEMPTS = 4
CALM_S = 2
LONGEST_WAIT_S = 60
ALL_WAITS_S = 300
NEVER_THE_HOST = re.compile(r"Sanitizer|runtime error:|killed by SIG|returncode=99")


def stolen_ms():
    """Since boot, over all CPUs. It stays 0 outside a virtual machine."""
    ticks = Path("/proc/stat").read_text().split()[8]
    return int(ticks) * 1000 // os.sysconf("SC_CLK_TCK")


def host_is_calm():
    """It keeps a CPU busy, since nothing is stolen from an idle one."""
    before, end = stolen_ms(), time.monotonic() + CALM_S
    while time.monotonic() < end:
        pass
    return stolen_ms() - before < DISTURBED_MS


def may_be_the_host(report):
    return not NEVER_THE_HOST.search(report.longreprtext + report.capstderr)


class Repeater:
    def __init__(self):
        self.stolen_from_fixture = {}
        self.waited_s = 0

    def wait_for_calm(self):
        start = time.monotonic()
        end = start + min(LONGEST_WAIT_S, ALL_WAITS_S - self.waited_s)
        while time.monotonic() < end and not host_is_calm():
            pass
        self.waited_s += time.monotonic() - start

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef):
        """A recording that a module's tests share was made during the first of them."""
        before = stolen_ms()
        yield
        self.stolen_from_fixture[fixturedef.argname] = stolen_ms() - before

    def attempt(self, item, nextitem):
        before = stolen_ms()
        reports = runtestprotocol(item, log=False, nextitem=nextitem)
        earlier = [self.stolen_from_fixture.get(name, 0) for name in item.fixturenames]
        return reports, max([stolen_ms() - before, *earlier])

    def pytest_runtest_protocol(self, item, nextitem):
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for attempts_left in reversed(range(ATTEMPTS)):
            reports, stolen = self.attempt(item, nextitem)
            failed = [report for report in reports if report.failed]
            if not failed or stolen < DISTURBED_MS or not all(map(may_be_the_host, failed)):
                break
            errors = re.findall(r"^E +(.*)", failed[0].longreprtext, re.M)
            note = f"{stolen} ms stolen: {errors[0] if errors else 'failed'}"
            reports[-1].user_properties.append(("disturbed", note))
            item.user_properties.append(("disturbed", note))
            if attempts_left:
                item.session._setupstate.teardown_exact(None)  # The shared fixtures, too.
                self.wait_for_calm()
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def pytest_terminal_summary(self, terminalreporter):
        lines = [
            f"{report.nodeid} - {note}"
            for reports in terminalreporter.stats.values()
            for report in reports
            if getattr(report, "when", None) == "teardown"
            for name, note in report.user_properties
            if name == "disturbed"
        ]
        if lines:
            terminalreporter.section("attempts that failed while the host stole CPU time")
            terminalreporter.line("\n".join(lines))
