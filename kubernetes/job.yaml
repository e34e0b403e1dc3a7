# A sweep over 2 nodes, as an Indexed Job. It needs no operator.
---
# Gives each pod a name, by which the others find pod 0.
apiVersion: v1
kind: Service
metadata:
  name: collbench
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: collbench}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: collbench
spec:
  completionMode: Indexed
  # The number of nodes: here twice, and in PET_NNODES.
  completions: 2
  parallelism: 2
  # With backoffLimit, the first pod to fail would have pod 0 deleted, and the results with it.
  backoffLimitPerIndex: 0
  template:
    metadata:
      labels: {app: collbench}
    spec:
      subdomain: collbench
      restartPolicy: Never
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: collbench
          image: collbench
          command: [collbench, run]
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
            - name: PET_NNODES
              value: "2"
            - name: PET_MASTER_ADDR
              value: collbench-0.collbench
            # How long to wait for the last pod, in seconds.
            - name: PET_RDZV_CONF
              value: timeout=900
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: shm, emptyDir: {medium: Memory}}
