apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: tenantry
resources:
  - namespace.yaml
  - rbac.yaml
  - controller.yaml
  - agent.yaml

# Its name has the digest of its contents, so a change rolls the agents.
configMapGenerator:
  - name: tenantry-agent
    files: [agent.toml]

# Name the image that you have built from the Dockerfile and pushed.
images:
  - name: tenantry
    newName: tenantry
    newTag: 0.1.0
