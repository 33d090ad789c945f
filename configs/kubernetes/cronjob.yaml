apiVersion: batch/v1
kind: CronJob
metadata:
  name: abtt
spec:
  schedule: "0 3 * * *"
  # A CronJob can still fire twice; the second run then exits 75, or finds the job done.
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 4
      podFailurePolicy:
        rules:
          - action: FailJob
            onExitCodes:
              containerName: abtt
              operator: In
              values: [2, 65, 73]
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: abtt
              # Built from the Dockerfile beside this file, and pushed to your own registry.
              image: registry.example.com/abtt:0.4.0
              args: [run, --config, /etc/abtt/scheduled.toml, --log-json, --json]
              env:
                - name: ABTT_SOURCE
                  value: s3://my-bucket/lake
                - name: ABTT_DEST
                  value: s3://my-bucket/clean
                # Made once, with abtt fit, before the first night.
                - name: ABTT_TRANSFORM
                  value: s3://my-bucket/transform.npz
              envFrom:
                - secretRef:
                    name: abtt-storage
              resources:
                requests:
                  cpu: "2"
                  memory: 1Gi
                limits:
                  memory: 1Gi
              securityContext:
                runAsNonRoot: true
                allowPrivilegeEscalation: false
