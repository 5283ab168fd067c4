"""Drives the REST API with yarn-api-client, and prints the ID of an application that has finished."""

import sys
import time
from pathlib import Path

from yarn_api_client import ResourceManager

url, token_file, note = sys.argv[1:]
VARIABLES = {"WORD": "hello", "PLACES": "{{PWD}}<CPS>$WORD"}


def bearer(request):
    request.headers["Authorization"] = f"Bearer {Path(token_file).read_text().strip()}"
    return request


yarn = ResourceManager([url], auth=bearer)


def submit(name, command):
    application = yarn.cluster_new_application().data["application-id"]
    master = {
        "commands": {"command": command},
        "environment": {"entry": [{"key": key, "value": it} for key, it in VARIABLES.items()]},
        "local-resources": {
            "entry": [{"key": "note", "value": {"resource": note, "type": "FILE"}}]
        },
    }
    context = {"application-id": application, "application-name": name, "am-container-spec": master}
    context["application-tags"] = {"tag": ["Test", name]}
    yarn.cluster_submit_application({**context, "resource": {"memory": 64, "vCores": 1}})
    return application


def await_state(application, state):
    deadline = time.monotonic() + 30
    while yarn.cluster_application_state(application).data["state"] != state:
        assert time.monotonic() < deadline, yarn.cluster_application(application).data
        time.sleep(0.05)


def names(**filters):
    return [found["name"] for found in yarn.cluster_applications(**filters).data["apps"]["app"]]


greet = "echo {{WORD}} $(cat note) 1><LOG_DIR>/stdout"
brief = submit("brief", f'[ "$PLACES" = "$PWD:hello" ] && {greet}')
endless = submit("endless", "sleep 600")
await_state(brief, "FINISHED")
await_state(endless, "RUNNING")
assert names() == ["brief", "endless"]
assert names(states=["RUNNING"]) == ["endless"]
assert names(final_status="SUCCEEDED") == ["brief"]
assert names(application_tags=["endless", "none"]) == ["endless"]
assert names(application_tags=["TEST"]) == ["brief", "endless"]
assert not (yarn.cluster_applications(application_tags=["none"]).data["apps"] or {}).get("app")
assert yarn.cluster_information().data["clusterInfo"]["state"] == "STARTED"
assert yarn.cluster_metrics().data["clusterMetrics"]["allocatedMB"] == 64
assert len(yarn.cluster_nodes(states=["RUNNING"]).data["nodes"]["node"]) == 2
assert len(yarn.cluster_application_attempts(endless).data["appAttempts"]["appAttempt"]) == 1
root = yarn.cluster_scheduler().data["scheduler"]["schedulerInfo"]["rootQueue"]
assert root["childQueues"]["queue"][0]["usedResources"]["vCores"] == 1

yarn.cluster_application_kill(endless)
await_state(endless, "KILLED")
print(brief)
