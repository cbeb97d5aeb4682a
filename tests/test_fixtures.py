import pytest

from tests.harness import ROOT

FILES = sorted((ROOT / "fixtures").glob("*.json"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_fixture_file_passes(server, file):
    reply = server.post(f"/ops/{file.stem}", content=file.read_bytes()).json()
    problems = [
        case.get("error") or case["check"] for case in reply["cases"] if not case.get("check", {}).get("passed")
    ]
    assert problems == []
    assert reply["passed"] + reply["shapeOnly"] > 0
