# Two replicas, each with a store that outlives its pod (docs/guides/scaling.md). Before applying
# it, set the image (a CUDA one: docs/guides/install.md), the model, the arithmetic and GPUS, and
# create what it mounts:
#
#   kubectl create secret generic verbatim-api-keys --from-file=api-keys
#   kubectl create configmap verbatim-policies --from-file=policies.json
apiVersion: v1
kind: Service
metadata:
  name: verbatim-replicas
spec:
  clusterIP: None
  selector: {app: verbatim}
  ports: [{name: http, port: 8000}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: verbatim
spec:
  serviceName: verbatim-replicas
  replicas: 2
  podManagementPolicy: Parallel
  # A store is evidence: it stays when its replica is scaled away or deleted.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Retain}
  selector:
    matchLabels: {app: verbatim}
  template:
    metadata:
      labels: {app: verbatim}
    spec:
      # The Service named verbatim would otherwise add VERBATIM_ variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      securityContext: {runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000}
      initContainers:
        # fsGroup would open the signing key to the group at every mount.
        - name: own-volume
          image: &image registry.example/verbatim@sha256:0000000000000000000000000000000000000000000000000000000000000000
          command: [chown, "1000:1000", /data]
          securityContext: {runAsNonRoot: false, runAsUser: 0}
          volumeMounts: [{name: data, mountPath: /data}]
      containers:
        - name: verbatim
          image: *image
          command: [verbatim, serve]
          args:
            - --model=Qwen/Qwen2.5-7B-Instruct
            # Pinned, so that a node with other hardware cannot serve other bits.
            - --arithmetic=hopper-1
            - --device=cuda
            - --tensor-parallel-size=$(GPUS)
            - --store=/data/store
            - --host=0.0.0.0
            - --port=8000
            - --api-keys=/etc/verbatim/keys/api-keys
            - --policies=/etc/verbatim/policies/policies.json
            - --drain-timeout=100
            # Within the memory requested below, since the default is a third of the node's.
            - --max-request-memory=10G
          env:
            - {name: VERBATIM_CONTAINER_DIGEST, value: *image}
            - {name: HF_HOME, value: /data/models}
            # For each replica, from 1 to 8. The count changes no answer.
            - {name: GPUS, value: &gpus "1"}
          ports: [{name: http, containerPort: 8000}]
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 360
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {nvidia.com/gpu: *gpus}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: keys, mountPath: /etc/verbatim/keys, readOnly: true}
            - {name: policies, mountPath: /etc/verbatim/policies, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        # NCCL may need more shared memory than a container's 64 MiB. Only what is used counts.
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 1Gi}}
        - {name: keys, secret: {secretName: verbatim-api-keys}}
        - {name: policies, configMap: {name: verbatim-policies}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        # Block storage: a store needs file locks and fsync that work.
        accessModes: [ReadWriteOnce]
        # The model twice, in the hub's cache and in the store (2 x 15 GB here), as much again for
        # each other model that receipts still need, and the rest for receipts.
        resources:
          requests: {storage: 250Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: verbatim
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: verbatim}
