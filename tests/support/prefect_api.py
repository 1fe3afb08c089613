"""A Prefect server, as its users see it."""

from support.servers import wait_for


def trigger(api, name, **parameters):
    """The server's answer to a request for a run."""
    found = wait_for(lambda: api.post("deployments/filter", json={"deployments": _named(name)}).json())

    def ask():
        answer = api.post(f"deployments/{found[0]['id']}/create_flow_run", json={"parameters": parameters})
        return None if answer.status_code == 503 else answer  # SQLite is busy; Prefect's client retries too

    return wait_for(ask)


def finish(api, answer):
    """Wait for a run to complete, and give its artifact."""
    assert answer.is_success, answer.text
    run = answer.json()["id"]

    def ended():
        state = api.get(f"flow_runs/{run}").json()["state"]
        return state if state["type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") else None

    state = wait_for(ended, 280)
    assert state["type"] == "COMPLETED", state["message"]
    (artifact,) = api.post("artifacts/filter", json={"artifacts": {"flow_run_id": {"any_": [run]}}}).json()
    return artifact["data"]


def events(api, name):
    found = api.post("events/filter", json={"filter": {"event": {"name": [f"firstsight.{name}"]}}})
    return [event["payload"] for event in found.json()["events"]]


def _named(name):
    return {"name": {"any_": [name]}}
