# An s3:// URL, or a directory in the shared volume. Required.
store: ""

# Build it from deploy/Dockerfile, and push it where the cluster can pull it.
image:
  repository: wasmgrid
  tag: "" # The chart's appVersion.
  pullSecrets: []

# A Secret whose key `token` is the coordinator's own token. Without it the chart makes one.
tokenSecret: ""
# A Secret of environment variables for every pod, such as AWS_ACCESS_KEY_ID.
credentialsSecret: ""
# Other variables for every pod, such as AWS_REGION.
env: {}
# For a cloud role in place of keys.
serviceAccountName: ""
# A ReadWriteMany claim, which every pod mounts at /data.
sharedVolumeClaim: ""

coordinator:
  serviceType: ClusterIP
  # A kubernetes.io/tls Secret, for browsers and Prometheus. Workers must trust its issuer, and it
  # must name the Service. Without it the coordinator makes a certificate that its tokens vouch for.
  tlsSecret: ""
  resources:
    requests: { cpu: 500m, memory: 512Mi }
    limits: { memory: 2Gi }

worker:
  replicas: 2
  # A Secret whose key `token` has the role `worker`. Without it they use the coordinator's own.
  tokenSecret: ""
  # A worker takes its slots and memory from these limits.
  resources:
    limits: { cpu: "2", memory: 4Gi }
  # How long a worker that is told to stop has to finish its tasks.
  drainSeconds: 300
  # The disk for spill files, cached datasets and compiled code.
  scratchSize: 50Gi
  nodeSelector: {}
  tolerations: []
  # Needs an adapter that serves wasmgrid_backlog_tasks as an external metric.
  autoscaling:
    enabled: false
    minReplicas: 1
    maxReplicas: 20
    backlogPerWorker: 4
    # Picks this grid's series, if the adapter knows of several.
    metricLabels: {}
