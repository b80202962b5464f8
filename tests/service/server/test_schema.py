"""Requests made from the OpenAPI schema, valid and not, get replies that the schema describes."""

import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from demur.bundle import default_bundle_path
from demur.engine import review_desk
from in_process import served_here
from running import LOANS_BUNDLE

# Left out: that every request valid by the schema is accepted. A row's columns depend on the model.
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance,unsupported_method"
)


@pytest.mark.slow
@pytest.mark.parametrize("bundle", [LOANS_BUNDLE, default_bundle_path()], ids=["table", "images"])
def test_schemathesis_finds_nothing(bundle, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(review_desk, "_WRITING_TIME", timedelta(0))  # Each drawn id would wait.
    command = [Path(sys.executable).with_name("schemathesis"), "run", "--checks", CHECKS]
    with served_here(bundle=bundle) as client:
        options = ["--seed", "0", "--max-examples", "40", "--suppress-health-check", "all"]
        options += ["--exclude-path-regex", "^/v2/models/"]  # A drawn name gets only a 404.
        schema = str(client.base_url.join("openapi.json"))
        result = subprocess.run(
            [*command, *options, schema], cwd=tmp_path, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
    assert "Traceback" not in caplog.text
