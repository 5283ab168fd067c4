#!/bin/sh
# Renders the plain manifests from the chart, into deploy/kubernetes or the folder that is named.
# kustomization.yaml and namespace.yaml are written by hand.

set -eu
here=$(dirname "$0")
into=${1:-$here/../kubernetes}

# render TEMPLATE [HELM_ARGUMENTS...]
render() {
    template=$1
    shift
    helm template tenantry "$here/tenantry" --namespace tenantry --show-only "templates/$template" \
        --set tls.existingSecrets.controller=tenantry-controller-tls \
        --set tls.existingSecrets.agent=tenantry-agent-tls "$@"
}

for file in agent.yaml controller.yaml rbac.yaml; do
    # Kustomize makes the ConfigMap, from agent.toml.
    objects=$(render $file --set agent.existingConfigMap=tenantry-agent)
    {
        echo "# Generated from the Helm chart, by deploy/helm/render-manifests.sh."
        echo "$objects" | sed '/^# Source: /d; /^$/d'
    } > "$into/$file"
done

config=$(render agent-config.yaml)
echo "$config" | sed '1,/agent.toml: |/d; s/^    //' > "$into/agent.toml"
