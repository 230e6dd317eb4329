"""Django's test runner, which runs the tests that use a database, and writes their outcomes to outcomes.json."""

import json
from collections import defaultdict
from pathlib import Path

from django.test.runner import DiscoverRunner
from django.test.utils import iter_test_cases


class Runner(DiscoverRunner):
    def run_suite(self, suite, **options):
        suite = self.test_suite(test for test in iter_test_cases(suite) if getattr(test, "databases", None))
        outcomes = {test.id(): "ok" for test in iter_test_cases(suite)}
        result = super().run_suite(suite, **options)
        outcomes.update((test.id(), f"skipped: {why}") for test, why in result.skipped)
        outcomes.update((test.id(), "failed as expected") for test, _ in result.expectedFailures)
        outcomes.update((test.id(), "FAILED by passing") for test in result.unexpectedSuccesses)
        outcomes.update((test.id(), f"FAILED\n{trace}") for test, trace in result.failures + result.errors)
        modules = defaultdict(str)
        for test, outcome in sorted(outcomes.items()):
            modules[test.split(".")[0]] += f"{test}: {outcome}\n"
        Path("outcomes.json").write_text(json.dumps(modules))
        return result
