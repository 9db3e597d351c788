# A service on the Claude Agent SDK, with a fleetui node beside it in each pod. See docs/node.md.
#
# This has not run on a cluster. The tests make the same arrangement with Linux namespaces.
# Put in your own two images, and make the secret `fleetui` with the keys FLEETUI_STORE,
# FLEETUI_FLEET and FLEETUI_FALLBACK.

apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent-service
spec:
  replicas: 2
  selector:
    matchLabels: { app: agent-service }
  template:
    metadata:
      labels: { app: agent-service }
    spec:
      # The node finds each worker's home from its process, so they need share no volume.
      shareProcessNamespace: true
      # With one user and group for both, the node needs no capability to do that.
      securityContext:
        runAsUser: 1000
        runAsGroup: 1000
        runAsNonRoot: true
      # The service's own time to drain, and 30 seconds for the node after it.
      terminationGracePeriodSeconds: 90
      initContainers:
        - name: fleetui
          image: fleetui
          # A sidecar (Kubernetes 1.29 or later): it starts before the service and ends after it.
          restartPolicy: Always
          args: [node, --ephemeral]
          envFrom:
            - secretRef: { name: fleetui }
          env:
            # Every session in this pod belongs in the store. Narrow it if some do not.
            - { name: FLEETUI_EXPECT, value: / }
          volumeMounts:
            # So that what it has rescued outlasts a restart of either container.
            - { name: fleetui-state, mountPath: /var/lib/fleetui }
          resources:
            requests: { cpu: 50m, memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
      containers:
        - name: service
          image: agent-service
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
      volumes:
        - name: fleetui-state
          emptyDir: {}
