# An audit of 2 nodes, as a JobSet.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: collbench-audit
spec:
  replicatedJobs:
    - name: node
      replicas: 1
      template:
        spec:
          completionMode: Indexed
          # The number of nodes: here twice, and in PET_NNODES.
          completions: 2
          parallelism: 2
          # With backoffLimit, the first pod to fail would have pod 0 deleted, and the results with it.
          backoffLimitPerIndex: 0
          template:
            spec:
              restartPolicy: Never
              tolerations:
                - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
              containers:
                - name: collbench
                  image: collbench
                  command: [collbench, audit]
                  resources:
                    limits:
                      nvidia.com/gpu: &gpus "8"
                      # Add your site's RDMA resource here, or NCCL falls back to sockets.
                  env:
                    # Findings name this node, and not the pod.
                    - name: NODE_NAME
                      valueFrom:
                        fieldRef:
                          fieldPath: spec.nodeName
                    - name: PET_NNODES
                      value: "2"
                    - name: PET_MASTER_ADDR
                      value: collbench-audit-node-0-0.collbench-audit
                    # Fixed, so that a node which has lost a GPU is a finding, and does not end the audit.
                    - name: PET_NPROC_PER_NODE
                      value: *gpus
                    # How long to wait for the last pod, in seconds.
                    - name: PET_RDZV_CONF
                      value: timeout=900
                  volumeMounts:
                    - {name: shm, mountPath: /dev/shm}
              volumes:
                - {name: shm, emptyDir: {medium: Memory}}
