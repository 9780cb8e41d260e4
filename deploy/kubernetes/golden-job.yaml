# A golden check in four shards (docs/guides/scaling.md). The claim golden-work is ReadWriteMany,
# and holds the suite, its golden file and the model. Empty its parts/ before each run. First:
#
#   kubectl create configmap verbatim-shard --from-file=deploy/shards/shard
#
# When this Job is complete, apply golden-merge.yaml for the verdict.
apiVersion: batch/v1
kind: Job
metadata:
  name: golden-check
spec:
  completionMode: Indexed
  completions: 4 # and SHARD_COUNT below
  parallelism: 4
  backoffLimit: 4
  template:
    spec:
      restartPolicy: Never
      # The image runs as user 1000, who must be able to write to the claim.
      securityContext: {fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: check
          image: &image registry.example/verbatim@sha256:0000000000000000000000000000000000000000000000000000000000000000
          workingDir: /work
          command: [sh, /opt/shard/shard, parts, verbatim, golden, check]
          args: [prompts.jsonl, --model=model]
          env:
            - {name: SHARD_COUNT, value: "4"}
            - {name: VERBATIM_CONTAINER_DIGEST, value: *image}
          resources:
            requests: {cpu: "16", memory: 32Gi}
            limits: {cpu: "16", memory: 32Gi}
          volumeMounts:
            - {name: work, mountPath: /work}
            - {name: shard, mountPath: /opt/shard, readOnly: true}
      volumes:
        - {name: work, persistentVolumeClaim: {claimName: golden-work}}
        - {name: shard, configMap: {name: verbatim-shard}}
