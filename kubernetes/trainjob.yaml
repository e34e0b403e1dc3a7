# A sweep over 2 nodes, as a TrainJob of Kubeflow Trainer 2, which sets the PET_* variables.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: collbench
  labels:
    trainer.kubeflow.org/framework: torch
spec:
  mlPolicy:
    numNodes: 1
    torch: {}
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec:
              completionMode: Indexed
              # With backoffLimit, the first pod to fail would have pod 0 deleted, and the results with it.
              backoffLimitPerIndex: 0
              template:
                spec:
                  restartPolicy: Never
                  tolerations:
                    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
                  containers:
                    - name: node
                      image: collbench
                      env:
                        # Findings name this node, and not the pod.
                        - name: NODE_NAME
                          valueFrom:
                            fieldRef:
                              fieldPath: spec.nodeName
                        # How long to wait for the last pod, in seconds.
                        - name: PET_RDZV_CONF
                          value: timeout=900
                      volumeMounts:
                        - {name: shm, mountPath: /dev/shm}
                  volumes:
                    - {name: shm, emptyDir: {medium: Memory}}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: collbench-run
spec:
  runtimeRef: {kind: TrainingRuntime, name: collbench}
  trainer:
    command: [collbench, run]
    numNodes: 2
    resourcesPerNode:
      limits:
        nvidia.com/gpu: 8
        # Add your site's RDMA resource here, or NCCL falls back to sockets.
