#!/bin/sh
# Tries every way into the store, the scheduler and ann's job, as whoever runs it.
#
# A row says what should happen: `allowed`, or words of the refusal. This prints each row for which
# something else does, and then the number of rows.
#
# $ME is the caller's own name, and $JOB a running job of ann's, with the process $PID in $FOLDER.
# $FAILED is one of hers that has failed. The rest says where the daemons are.

# The commands are quoted so that each is expanded in a shell of its own.
# shellcheck disable=SC2016

count=0
row() {
    count=$((count + 1))
    if output=$(sh -ec "$2" 2>&1); then
        [ "$1" = allowed ] && return
        output=allowed
    elif [ "$1" != allowed ]; then
        case $output in *"$1"*) return ;; esac
    fi
    echo "$2: not \"$1\" but $output"
}

unset TENANTRY_WORKFLOW HADOOP_USER_NAME
export no_proxy='*' HADOOP_NAMENODE="${TENANTRY_NAME_NODE#hdfs://}"
export CURL='curl --silent --fail-with-body --location' WEB="$WEBHDFS/webhdfs/v1"
export REST="$TENANTRY_RESOURCE_MANAGER/ws/v1/cluster/apps" APP="application${JOB#job}"
export SUBMIT='curl --silent --fail-with-body -H Authorization:Peer'
DATA_NODE=$($CURL "$WEB/public?op=OPEN&noredirect=true" | jq -r .Location)
export DATA_NODE DATA="${DATA_NODE%%/public*}"

# The store's RPC.
row allowed 'echo mine | tenantry fs put -f - own; tenantry fs cat own'
row allowed 'tenantry fs -w $ME/nightly ls; tenantry fs -w granted/a ls'
row 'Permission denied' 'tenantry fs cat /user/ann/secret'
row 'may not act as "root"' 'HADOOP_USER_NAME=root tenantry fs cat /user/ann/secret'
row 'may not act as "ann"' 'tenantry fs --user ann cat /user/ann/secret'
row 'may not use the workflow ann' 'tenantry fs -w ann cat /public'
row 'may not use the workflow' 'tenantry fs -w $ME-2 cat /public'
row 'plain user' 'tenantry fs safe-mode enter'
row 'plain user' 'tenantry fs decommission 127.0.1.1'
row allowed 'hdfs cat /user/$ME/own'
row 'permission denied' 'hdfs cat /user/ann/secret'
row 'open /user/ann/secret' 'HADOOP_USER_NAME=root hdfs cat /user/ann/secret'

# WebHDFS, at the name node and at a data node.
row allowed '$CURL "$WEB/user/$ME/own?op=OPEN"; $CURL "$WEB/user/$ME/own?op=OPEN&user.name=$ME"'
row allowed '$CURL -T /etc/group "$WEB/user/$ME/web?op=CREATE&overwrite=true"'
row 'Permission denied' '$CURL "$WEB/user/ann/secret?op=OPEN"'
row 'may not act as' '$CURL "$WEB/user/ann/secret?op=OPEN&user.name=root"'
row 'may not act as' '$CURL "$WEB/user/ann/secret?op=OPEN&doas=ann"'
row 'plain user' '$CURL $WEBHDFS/v1/backup'
row allowed '$CURL "$DATA_NODE"'
row 'Permission denied' '$CURL "$DATA/user/ann/secret?op=OPEN"'
row 'may not act as' '$CURL "$DATA/user/ann/secret?op=OPEN&user.name=ann"'
row 'the workflow is not' '$CURL "$DATA/public?op=OPEN&workflow=ann"'
row 'the workflow is not' '$CURL "$DATA_NODE&workflow=ann"'

# The scheduler's commands.
row allowed 'tenantry job run --detach -w $ME/x --queue open -- true'
row 'may not act as "root"' 'HADOOP_USER_NAME=root tenantry job run -- true'
row 'may not use the workflow ann' 'tenantry job run -w ann -- true'
row 'may not use the queue ann' 'tenantry job run --queue ann -- true'
row 'may not act as "ann"' 'tenantry job kill $JOB'
row 'may not act as "ann"' 'tenantry job logs $JOB'
row 'exited with 3' 'tenantry job status $FAILED | grep -e exited -e private; false'
row allowed '! { tenantry job status --json $FAILED; tenantry job list --json; $CURL $REST; } | grep private'
row 'plain user' 'tenantry drain 127.0.1.1'

# REST.
export SPEC='"am-container-spec": {"commands": {"command": "true"}}'
export NEW='id=$($SUBMIT -X POST $REST/new-application | jq ".[\"application-id\"]")'
row allowed "$NEW"'; $SUBMIT --json "{\"application-id\": $id, $SPEC}" $REST'
row 'may not act as' "$NEW"'; $SUBMIT --json "{\"application-id\": $id, $SPEC}" $REST?user.name=ann'
row 'may not use the workflow' "$NEW"'; $SUBMIT --json "{\"application-id\": $id, $SPEC}" $REST?workflow=ann'
row 'may not use the queue' "$NEW"'; $SUBMIT --json "{\"application-id\": $id, \"queue\": \"ann\", $SPEC}" $REST'
row 'was not given out' '$SUBMIT --json "{\"application-id\": \"application_1_0001\", $SPEC}" $REST'
row 'may not act as' '$SUBMIT -X PUT --json "{\"state\": \"KILLED\"}" $REST/$APP/state'
row 'token' '$CURL -X POST $REST/new-application'
row 'plain user' '$SUBMIT $TENANTRY_RESOURCE_MANAGER/v1/backup'
row 'job token' '$CURL "$NODE/v1/logs/$APP/stdout?offset=0&length=1"'

# Limits, and the daemons' files.
row 'plain user' '$SUBMIT -X DELETE $CONTROLLER/v1/limits?all=true'
row 'token' 'tenantry limit clear --all --controller $CONTROLLER'
row allowed '! find $DIR/ -type f -readable ! -name "*.url" ! -path "*/hadoop-conf/*" ! -name endpoints.json ! -name up.log \
    ! -user $(id -u) ! -name identity.json ! -name started ! -name tenantry ! -name passwd ! -name group 2> /dev/null | grep .'

# ann's container.
row 'Permission denied' 'cat $FOLDER/secret'
row 'Permission denied' 'cat $FOLDER/../files/0/recipe'
row 'Permission denied' 'cat $FOLDER/../shared/secret'
row 'Permission denied' 'cat /proc/$PID/environ'
row 'Permission denied' 'head -c 1 /proc/$PID/mem'
row 'not permitted' 'kill -0 $PID'

echo "$count rows"
