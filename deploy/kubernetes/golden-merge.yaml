# Joins golden-job.yaml's reports. This Job succeeds only if every case was checked once, and passed.
apiVersion: batch/v1
kind: Job
metadata:
  name: golden-merge
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      # The image runs as user 1000, who must be able to write to the claim.
      securityContext: {fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: merge
          image: registry.example/verbatim@sha256:0000000000000000000000000000000000000000000000000000000000000000
          workingDir: /work
          command: [sh, -c, "verbatim golden merge parts/*.json --junit golden.xml"]
          volumeMounts: [{name: work, mountPath: /work}]
      volumes: [{name: work, persistentVolumeClaim: {claimName: golden-work}}]
