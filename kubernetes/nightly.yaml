# Measures 2 nodes every night, and fails if something got worse. The history and its page stay on the volume.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: collbench-history
spec:
  # Only pod 0 writes, but the pods of a Job all mount the same volumes.
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}
---
# Gives each pod a name, by which the others find pod 0.
apiVersion: v1
kind: Service
metadata:
  name: collbench-nightly
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: collbench-nightly}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: collbench-nightly
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A Job that never gets its nodes must not block the next night's.
      activeDeadlineSeconds: 14400
      completionMode: Indexed
      # The number of nodes: here twice, and in PET_NNODES.
      completions: 2
      parallelism: 2
      # With backoffLimit, the first pod to fail would have pod 0 deleted, and the results with it.
      backoffLimitPerIndex: 0
      template:
        metadata:
          labels: {app: collbench-nightly}
        spec:
          subdomain: collbench-nightly
          restartPolicy: Never
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: collbench
              image: collbench
              command: [collbench, nightly, --out, /history]
              resources:
                limits:
                  nvidia.com/gpu: 8
                  # Add your site's RDMA resource here, or NCCL falls back to sockets.
              env:
                # Findings name this node, and not the pod.
                - name: NODE_NAME
                  valueFrom:
                    fieldRef:
                      fieldPath: spec.nodeName
                - name: JOB_NAME
                  valueFrom:
                    fieldRef:
                      fieldPath: metadata.labels['batch.kubernetes.io/job-name']
                - name: PET_NNODES
                  value: "2"
                - name: PET_MASTER_ADDR
                  value: $(JOB_NAME)-0.collbench-nightly
                - name: COLLBENCH_WEBHOOK
                  valueFrom:
                    secretKeyRef: {name: collbench-webhook, key: url, optional: true}
                # How long to wait for the last pod, in seconds.
                - name: PET_RDZV_CONF
                  value: timeout=900
              volumeMounts:
                - {name: shm, mountPath: /dev/shm}
                - {name: history, mountPath: /history}
          volumes:
            - {name: shm, emptyDir: {medium: Memory}}
            - {name: history, persistentVolumeClaim: {claimName: collbench-history}}
