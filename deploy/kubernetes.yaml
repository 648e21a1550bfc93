# A Dask cluster, and a pipeline that runs on it. It needs the Dask operator, and in the same namespace the
# Secrets dalgo-tls and dalgo-s3 and the ConfigMap dalgo-pipeline. Replace registry.example.com/dalgo.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: dalgo
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: &pod-security
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      volumes: &volumes
        - {name: tls, secret: {secretName: dalgo-tls, defaultMode: 288}} # 0440
        - {name: scratch, emptyDir: {}}
      containers:
        - name: scheduler
          image: registry.example.com/dalgo:0.4.0
          command: [dask, scheduler, --port, "8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
          ports: [{name: tcp-comm, containerPort: 8786}]
          startupProbe: {tcpSocket: {port: tcp-comm}, periodSeconds: 2, failureThreshold: 60}
          resources: {requests: {cpu: "1", memory: 2Gi}, limits: {memory: 2Gi}}
          securityContext: &container-security
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: &mounts
            - {name: tls, mountPath: /run/secrets/dask, readOnly: true}
            - {name: scratch, mountPath: /scratch}
    # There is no http-dashboard port. The operator uses one, without TLS, only to shrink or autoscale.
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: dalgo, dask.org/component: scheduler}
      ports: [{name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}]
  worker:
    replicas: 4
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: *pod-security
      volumes: *volumes
      containers:
        - name: worker
          image: registry.example.com/dalgo:0.4.0
          command: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "4", --memory-limit, 7GiB, --no-dashboard, --dashboard-address, "127.0.0.1:0"]
          env:
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://dalgo-scheduler:8786"} # the operator's is tcp://
          envFrom: [{secretRef: {name: dalgo-s3}}]
          resources: {requests: {cpu: "4", memory: 8Gi}, limits: {memory: 8Gi}}
          securityContext: *container-security
          volumeMounts: *mounts
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dalgo
spec:
  podSelector: {matchLabels: {dask.org/cluster-name: dalgo}}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {matchLabels: {dask.org/cluster-name: dalgo}}
        - podSelector: {matchLabels: {app.kubernetes.io/name: dalgo-run}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: dalgo-state
spec:
  accessModes: [ReadWriteOnce] # a block device: SQLite needs file locks that work
  resources: {requests: {storage: 10Gi}}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: dalgo
spec:
  schedule: "0 3 * * *" # as the pipeline's own `schedule`; each job also runs the periods that were missed
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        metadata:
          labels: {app.kubernetes.io/name: dalgo-run}
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 60
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            fsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          volumes:
            - {name: tls, secret: {secretName: dalgo-tls, defaultMode: 288}}
            - {name: scratch, emptyDir: {}}
            - {name: pipeline, configMap: {name: dalgo-pipeline}}
            - {name: state, persistentVolumeClaim: {claimName: dalgo-state}}
          containers:
            - name: run
              image: registry.example.com/dalgo:0.4.0
              command: [dalgo, schedule, /pipeline/pipeline.yaml, --once, --state-dir, /state, --scheduler, "tls://dalgo-scheduler:8786"]
              envFrom: [{secretRef: {name: dalgo-s3}}]
              resources: {requests: {cpu: "1", memory: 2Gi}, limits: {memory: 2Gi}}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: tls, mountPath: /run/secrets/dask, readOnly: true}
                - {name: scratch, mountPath: /scratch}
                - {name: pipeline, mountPath: /pipeline, readOnly: true}
                - {name: state, mountPath: /state}
