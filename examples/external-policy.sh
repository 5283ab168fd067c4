#!/bin/sh
# A policy of your own: where several workflows overload a resource, none may have over half of it.
#
#     echo 'kind = "external"' > policy.toml && sudo tenantry policy apply policy.toml
#     sudo examples/external-policy.sh
#
# If this stops, its throttles lapse within seconds.

set -eu
dir=${TENANTRY_DIR:-/var/lib/tenantry}

call() {
    route=$1
    shift
    curl -sS --fail-with-body --unix-socket "$dir/controller.sock" "http://localhost/v1/$route" "$@"
}

# shellcheck disable=SC2016 # the variables are jq's
decide='.hosts[] | .throttles as $held | {host, throttles: [
    .resources[] | .name as $resource | .overloaded as $overloaded
    | ([.workflows[].load] | add) as $load
    | select([.workflows[] | select(.load + .wait > 0.05)] | length > 1)
    | .workflows[] | .name as $workflow
    | select(.can_be_throttled)
    | select(($overloaded and .load > $load / 2)
        or any($held[]; .resource == $resource and .workflow == $workflow))
    | {$resource, $workflow, load: ($load / 2), reason: "nobody may have over half"}]}'

while sleep 1; do
    call observations | jq --compact-output "$decide" | while read -r throttles; do
        call throttles --json "$throttles" | jq --raw-output '.decisions[]? | "\(.action) \(.workflow)"'
    done
done
