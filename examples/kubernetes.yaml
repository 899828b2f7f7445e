# Kubernetes ignores an image's HEALTHCHECK. The image has the bundle, as in the Dockerfile beside this file.
apiVersion: v1
kind: Pod
metadata:
  name: train
spec:
  restartPolicy: Never
  initContainers:
    # The job starts only once a kernel has run on each GPU. The line that is printed becomes the pod's message.
    - name: envcheck
      image: train:1.4
      command: [python3, /usr/local/bin/envcheck.pyz, health, --kernel]
      terminationMessagePolicy: FallbackToLogsOnError
      resources:
        limits:
          nvidia.com/gpu: 8
  containers:
    - name: train
      image: train:1.4
      resources:
        limits:
          nvidia.com/gpu: 8
      livenessProbe:
        exec:
          command: [python3, /usr/local/bin/envcheck.pyz, health]
        timeoutSeconds: 60 # the default is 1, and envcheck's own deadline must come first
        periodSeconds: 30
        failureThreshold: 3
      volumeMounts:
        - name: shm
          mountPath: /dev/shm
  volumes:
    - name: shm
      emptyDir:
        medium: Memory
        sizeLimit: 8Gi
